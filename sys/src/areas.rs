//! The process's mappings, from `/proc/self/maps`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;

use linux_raw_sys::general::procmap_query_flags::{PROCMAP_QUERY_VMA_SHARED, PROCMAP_QUERY_VMA_WRITABLE};
use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query};
use rustix::ioctl::{Updater, ioctl, opcode};

/// One mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    /// What it covers.
    pub addresses: Range<usize>,
    /// Whether it is private, writable and backed by no file, so that only this process can take its pages.
    pub is_own: bool,
}

impl Area {
    /// Reads a line of the table.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ').map(str::from_utf8);
        let (start, end) = fields.next()?.ok()?.split_once('-')?;
        let (rights, inode) = (fields.next()?.ok()?, fields.nth(2)?.ok()?);
        let addresses = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(Self { addresses, is_own: matches!(rights.as_bytes(), [_, b'w', _, b'p']) && inode == "0" })
    }
}

/// The open table.
#[derive(Debug)]
pub struct Areas(File);

impl Areas {
    /// Opens it.
    pub fn new() -> io::Result<Self> {
        File::open("/proc/self/maps").map(Self)
    }

    /// Every mapping, lowest first.
    pub fn all(&mut self) -> io::Result<impl Iterator<Item = Area>> {
        self.0.rewind()?;
        Ok(BufReader::new(&self.0).split(b'\n').map_while(|line| Area::parse(&line.ok()?)))
    }

    /// The mapping that holds `address`. Before Linux 6.11, this reads the table up to it.
    pub fn at(&mut self, address: usize) -> Option<Area> {
        const QUERY: u32 = opcode::read_write::<procmap_query>(PROCFS_IOCTL_MAGIC, 17);
        // SAFETY: it holds only integers.
        let mut query: procmap_query = unsafe { std::mem::zeroed() };
        (query.size, query.query_addr) = (size_of::<procmap_query>() as u64, address as u64);
        // SAFETY: the structure is the request's, and names no buffer to fill.
        if unsafe { ioctl(&self.0, Updater::<QUERY, _>::new(&mut query)) }.is_err() {
            let area = self.all().ok()?.find(|area| area.addresses.end > address);
            return area.filter(|area| area.addresses.start <= address);
        }
        let (writable, shared) = (PROCMAP_QUERY_VMA_WRITABLE as u64, PROCMAP_QUERY_VMA_SHARED as u64);
        Some(Area {
            addresses: query.vma_start as usize..query.vma_end as usize,
            is_own: query.vma_flags & (writable | shared) == writable && query.inode == 0,
        })
    }
}

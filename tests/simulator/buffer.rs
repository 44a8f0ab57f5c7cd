//! A program's memory, in one piece or with gaps, which notices a write to anything but its data.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use tagrail::datatype::{Datatype, Element, Source, Target};

/// What a buffer holds before anything arrives, and in its gaps for ever.
pub const BLANK: u8 = 0xee;
const GAP_BYTES: usize = 5;

/// Random bytes, at no cost.
pub fn noise(rng: &mut Rng, bytes: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 2 << 20];
        Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[rng.usize(..=NOISE.len() - bytes)..][..bytes]
}

/// It must outlive the operations on it.
pub struct Buffer {
    memory: Vec<u8>,
    bytes: usize,
    /// A gap follows each so many bytes.
    block: usize,
}

impl Buffer {
    pub fn blank(rng: &mut Rng, bytes: usize) -> Self {
        let block = if rng.u8(..3) == 0 { rng.usize(bytes / 16..=bytes / 2) + 1 } else { bytes + 1 };
        Self { memory: vec![BLANK; bytes + (bytes / block + 1) * GAP_BYTES], bytes, block }
    }

    /// A blank one with no gap but at its end.
    pub fn plain(bytes: usize) -> Self {
        Self { memory: vec![BLANK; bytes + GAP_BYTES], bytes, block: bytes + 1 }
    }

    pub fn holding(rng: &mut Rng, data: &[u8]) -> Self {
        let mut buffer = Self::blank(rng, data.len());
        buffer.fill(data);
        buffer
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (bytes, block) = (self.bytes, self.block);
        (0..=bytes / block).map(move |index| {
            let start = index * (block + GAP_BYTES);
            start..start + block.min(bytes - index * block)
        })
    }

    pub fn fill(&mut self, data: &[u8]) {
        for (place, block) in self.blocks().zip(data.chunks(self.block)) {
            self.memory[place][..block.len()].copy_from_slice(block);
        }
    }

    /// Does what a program may once its operation has ended.
    pub fn reuse(&mut self) {
        self.fill(&vec![BLANK; self.bytes]);
    }

    pub fn data(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for place in self.blocks() {
            assert_eq!(self.memory[place.end..][..GAP_BYTES], [BLANK; GAP_BYTES], "a gap was written");
            data.extend_from_slice(&self.memory[place]);
        }
        data
    }

    pub fn is_blank(&self) -> bool {
        self.memory == vec![BLANK; self.memory.len()]
    }

    pub fn target(&mut self) -> Target {
        let (lengths, starts) = self.blocks().map(|place| (place.len(), place.start.cast_signed())).unzip();
        let datatype = Datatype::hindexed(lengths, starts, &Element::Byte.into()).unwrap();
        // SAFETY: the blocks lie in the memory, which never moves, and the whole job runs in this thread.
        unsafe { Target::new(self.memory.as_mut_ptr(), 1, &datatype) }.unwrap()
    }

    pub fn source(&mut self) -> Source {
        self.target().to_source()
    }
}

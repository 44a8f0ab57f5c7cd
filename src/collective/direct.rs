//! The collectives in which each block goes straight to its rank, so that every block may have its own layout.

use super::schedule::{Label, Schedule, Step, Team, Writer};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Source, Target};

/// The most ranks that one deals with at once, which bounds its requests and busy connections.
const WINDOW: u32 = 32;

impl Team<'_> {
    /// As [`Self::gather`], with the root's `into` listing a place for each rank.
    pub fn gather_varying(self, root: u32, data: Option<Source>, into: &[Target]) -> Result<Schedule> {
        self.check_rooted(root, data.is_none(), into.len())?;
        let mut writer = self.begin(Label::Gather);
        if self.rank == root {
            self.each_other(&mut writer, |writer, _, from| writer.receive(from, into[from as usize].clone()));
        }
        match data {
            Some(data) if self.rank == root => writer.push(Step::Copy(data, into[root as usize].clone())),
            Some(data) => writer.send(root, data),
            None => {}
        }
        Ok(writer.schedule)
    }

    /// As [`Self::scatter`], with the root's `data` listing a block for each rank.
    pub fn scatter_varying(self, root: u32, data: &[Source], into: Option<Target>) -> Result<Schedule> {
        self.check_rooted(root, into.is_none(), data.len())?;
        let mut writer = self.begin(Label::Scatter);
        if self.rank == root {
            self.each_other(&mut writer, |writer, to, _| writer.send(to, data[to as usize].clone()));
        }
        match into {
            Some(into) if self.rank == root => writer.push(Step::Copy(data[root as usize].clone(), into)),
            Some(into) => writer.receive(root, into),
            None => {}
        }
        Ok(writer.schedule)
    }

    /// As [`Self::allgather`], with `into` listing a place for each rank.
    pub fn allgather_varying(self, data: Option<Source>, into: &[Target]) -> Result<Schedule> {
        self.check_list(into.len())?;
        let (mut writer, own) = (self.begin(Label::Allgather), &into[self.rank as usize]);
        if let Some(data) = data {
            writer.push(Step::Copy(data, own.clone()));
        }
        self.exchange(&mut writer, |_| own.to_source(), |from| into[from].clone());
        Ok(writer.schedule)
    }

    /// Block `j` of rank `i`'s `data` becomes block `i` of rank `j`'s `into`. Without `data`, `into` is both.
    pub fn alltoall(self, data: Option<Source>, into: Target) -> Result<Schedule> {
        let (sent, received) = (data.as_ref().map_or(into.bytes(), Source::bytes), into.bytes());
        let (sent, received) = (self.share(sent)?, self.share(received)?);
        let data = data.map(|data| move |to| data.part(to * sent, sent));
        self.transpose(data, |from| into.part(from * received, received))
    }

    /// As [`Self::alltoall`], with both listing a block for each rank.
    #[doc(alias("MPI_Alltoallv", "MPI_Alltoallw"))]
    pub fn alltoall_varying(self, data: Option<&[Source]>, into: &[Target]) -> Result<Schedule> {
        self.check_list(into.len())?;
        self.check_list(data.map_or(into.len(), <[_]>::len))?;
        self.transpose(data.map(|data| |to: usize| data[to].clone()), |from| into[from].clone())
    }

    fn transpose(
        self,
        data: Option<impl Fn(usize) -> Source>,
        into: impl Fn(usize) -> Target,
    ) -> Result<Schedule> {
        let Some(data) = data else {
            let saved = (0..self.size() as usize).map(|rank| Target::scratch(into(rank).bytes()));
            let saved = saved.collect::<Result<Vec<_>>>()?;
            let mut writer = self.begin(Label::Alltoall);
            for (rank, copy) in saved.iter().enumerate().filter(|&(rank, _)| rank != self.rank as usize) {
                writer.push(Step::Copy(into(rank).to_source(), copy.clone()));
            }
            self.exchange(&mut writer, |to| saved[to].to_source(), into);
            return Ok(writer.schedule);
        };
        let mut writer = self.begin(Label::Alltoall);
        writer.push(Step::Copy(data(self.rank as usize), into(self.rank as usize)));
        self.exchange(&mut writer, data, into);
        Ok(writer.schedule)
    }

    fn exchange(self, writer: &mut Writer, data: impl Fn(usize) -> Source, into: impl Fn(usize) -> Target) {
        self.each_other(writer, |writer, to, from| {
            writer.send(to, data(to as usize));
            writer.receive(from, into(from as usize));
        });
    }

    /// Visits the ranks at each distance above and below this one, so that no rank is everyone's first.
    fn each_other(self, writer: &mut Writer, mut visit: impl FnMut(&mut Writer, u32, u32)) {
        let size = self.size();
        for distance in 1..size {
            if distance.is_multiple_of(WINDOW) {
                writer.wait();
            }
            visit(writer, (self.rank + distance) % size, (self.rank + size - distance) % size);
        }
    }

    fn check_rooted(self, root: u32, is_in_place: bool, blocks: usize) -> Result<()> {
        self.check_root(root)?;
        match self.rank == root {
            true => self.check_list(blocks),
            false if is_in_place => Err(self.not_in_place(root)),
            false => Ok(()),
        }
    }

    fn check_list(self, blocks: usize) -> Result<()> {
        if blocks == self.size() as usize {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Count, format!("{} ranks need a block each, not {blocks}", self.size())))
    }
}

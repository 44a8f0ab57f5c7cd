//! The launcher's end of PMI-1: a store of keys and a barrier. It owns no socket.

use std::collections::HashMap;

use tagrail::boot::wire::{Line, OWN_SERVER};
use tagrail::boot::{INSPECT, exit_status};

/// A rank's own limit on the answers that it has not read.
const MAX_UNREAD_BYTES: usize = 1 << 16;

/// How far a rank has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has not spoken, and may be no MPI program at all.
    #[default]
    Silent,
    Joined,
    InBarrier,
    /// A script may go on to run another program, which joins again.
    Finalized,
}

/// A request that ends the job.
pub enum Ending {
    Abort { code: i32, status: u8 },
    Violation(String),
}

#[derive(Default)]
struct Member {
    stage: Stage,
    program: usize,
    answers: Vec<u8>,
}

/// What all ranks have told the launcher.
pub struct Server {
    members: Vec<Member>,
    name: String,
    visible: HashMap<String, String>,
    /// Put since the last barrier. Until the next they hide no older value, which a slow rank may yet need.
    staged: HashMap<String, String>,
    waiting: usize,
    /// Whether any rank has joined.
    has_members: bool,
    /// Ranks with answers to send.
    answered: Vec<usize>,
}

impl Server {
    /// A server for ranks that run the programs with these numbers.
    pub fn new(programs: impl Iterator<Item = usize>) -> Self {
        let members: Vec<_> = programs.map(|program| Member { program, ..Member::default() }).collect();
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,1,{}))", members.len()));
        // MPICH names its shared memory after the store, so jobs on one node need different names.
        let name = format!("tagrail_{}", std::process::id());
        Self {
            members,
            name,
            visible: [mapping].into(),
            staged: HashMap::new(),
            waiting: 0,
            has_members: false,
            answered: Vec::new(),
        }
    }

    pub fn stage(&self, rank: usize) -> Stage {
        self.members[rank].stage
    }

    /// Whether others wait for `rank`, or will. MPICH first meets its neighbours in shared memory, unseen.
    pub fn misses(&self, rank: usize) -> bool {
        self.waiting > 0 || self.has_members && self.stage(rank) == Stage::Silent
    }

    /// A rank, and answers to send to it.
    pub fn take_answers(&mut self) -> Option<(usize, Vec<u8>)> {
        let members = &mut self.members;
        // Answers to puts wait for the barrier's, so that the rank wakes once.
        let rank = std::iter::from_fn(|| self.answered.pop())
            .find(|&rank| members[rank].stage != Stage::InBarrier && !members[rank].answers.is_empty())?;
        Some((rank, std::mem::take(&mut members[rank].answers)))
    }

    pub fn handle(&mut self, rank: usize, request: &Line) -> Result<(), Ending> {
        let word = |key| request.parse::<String>(key).map_err(|error| Ending::Violation(error.to_string()));
        let success = |command| Line::new(command).with("rc", 0);
        let refusal = |command, why| Line::new(command).with("rc", -1).with("msg", why);
        let size = self.members.len();
        let member = &mut self.members[rank];
        let answer = match request.command() {
            "abort" => {
                let code = request.parse("exitcode").unwrap_or(1);
                return Err(Ending::Abort { code, status: exit_status(code) });
            }
            _ if member.stage == Stage::InBarrier || member.answers.len() > MAX_UNREAD_BYTES => {
                return Err(Ending::Violation(format!("it sent `{request}` without waiting for an answer")));
            }
            "init" if word("pmi_version")? != "1" => {
                return Err(Ending::Violation("it asks for a version other than PMI-1".into()));
            }
            "init" => {
                (member.stage, self.has_members) = (Stage::Joined, true);
                let versions = success("response_to_init").with("pmi_version", 1).with("pmi_subversion", 1);
                versions.with("server", OWN_SERVER).with(INSPECT, 1).with("kvsname", &self.name)
            }
            INSPECT => return Ok(()),
            "get_maxes" => {
                success("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", 1024)
            }
            "get_appnum" => success("appnum").with("appnum", member.program),
            "get_universe_size" => success("universe_size").with("size", size),
            "get_my_kvsname" => success("my_kvsname").with("kvsname", &self.name),
            "put" => {
                self.staged.insert(word("key")?, word("value")?);
                success("put_result")
            }
            "get" => {
                let key = word("key")?;
                match self.visible.get(&key).or_else(|| self.staged.get(&key)) {
                    Some(value) => success("get_result").with("value", value),
                    None => refusal("get_result", "no_such_key"),
                }
            }
            "barrier_in" => {
                self.enter_barrier(rank);
                return Ok(());
            }
            "finalize" => {
                member.stage = Stage::Finalized;
                success("finalize_ack")
            }
            "publish_name" => refusal("publish_result", "no_name_service"),
            "unpublish_name" => refusal("unpublish_result", "no_name_service"),
            "lookup_name" => refusal("lookup_result", "no_name_service"),
            _ => return Err(Ending::Violation(format!("this launcher does not serve `{request}`"))),
        };
        self.answer(rank, &answer);
        Ok(())
    }

    fn enter_barrier(&mut self, rank: usize) {
        self.members[rank].stage = Stage::InBarrier;
        self.waiting += 1;
        if self.waiting == self.members.len() {
            self.waiting = 0;
            self.visible.extend(self.staged.drain());
            let release = Line::new("barrier_out").with("rc", 0);
            for rank in 0..self.members.len() {
                self.members[rank].stage = Stage::Joined;
                self.answer(rank, &release);
            }
        }
    }

    fn answer(&mut self, rank: usize, answer: &Line) {
        answer.encode(&mut self.members[rank].answers);
        self.answered.push(rank);
    }
}

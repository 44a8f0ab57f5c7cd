//! Checkpoints: what a later run gets back, and what goes wrong on the way.

mod faults;
mod messages;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tagrail::{ErrorKind, Moment, State, World};
use tempfile::TempDir;

use crate::common::Job;
use crate::pattern;

/// A directory for the jobs of one test. Ranks pass through the test too, and leave it alone.
struct Shelf(Option<TempDir>);

impl Shelf {
    fn new() -> Self {
        Self(std::env::var_os("PMI_RANK").is_none().then(|| tempfile::tempdir().unwrap()))
    }

    fn give(&self, job: Job) -> Job {
        let path = self.0.as_ref().map(|home| home.path().join("saved")).unwrap_or_default();
        job.env("TAGRAIL_CHECKPOINT_DIR", path.to_str().unwrap())
    }

    fn job(&self, ranks: usize) -> Job {
        self.give(Job::new(ranks))
    }

    /// Acts on the directory between two jobs.
    fn visit(&self, act: impl FnOnce(&Path)) {
        if let Some(home) = &self.0 {
            act(&home.path().join("saved"));
        }
    }
}

/// The directory, in a rank.
fn directory() -> PathBuf {
    std::env::var_os("TAGRAIL_CHECKPOINT_DIR").unwrap().into()
}

fn names(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn save(world: &World, mut step: u64) -> tagrail::Result<()> {
    world.checkpoint(State::new().value("step", &mut step))
}

fn load(world: &World) -> tagrail::Result<Option<u64>> {
    let mut step = 0;
    Ok(world.restore(State::new().value("step", &mut step))?.then_some(step))
}

#[track_caller]
fn says<T: std::fmt::Debug>(outcome: tagrail::Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[derive(Clone, Copy, Debug, PartialEq, tagrail::Plain)]
struct Padded(u8, f64);

#[test]
fn the_newest_state_comes_back_and_vectors_get_their_lengths() {
    let shelf = Shelf::new();
    let grown = |world: &World, round: u8| vec![Padded(round, 0.5); world.rank() * 40_000 * round as usize];
    shelf.job(3).run(|world| {
        assert_eq!((world.saved_bytes("grown")?, load(world)?), (None, None));
        for round in 1..=4 {
            let (mut grown, mut fixed) = (grown(world, round), pattern(round, 700_001));
            let state = State::new().vec("grown", &mut grown).slice("fixed", &mut fixed);
            if round % 2 == 0 { world.start_checkpoint(state) } else { world.checkpoint(state) }?;
            fixed.fill(0);
        }
        Ok(())
    });
    shelf.visit(|path| {
        assert_eq!(names(path), ["tagrail-00000003", "tagrail-00000004", "tagrail.lock"]);
        for name in
            ["", "tagrail.lock", "tagrail-00000004", "tagrail-00000004/manifest", "tagrail-00000004/rank-2"]
        {
            assert_eq!(path.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
        }
    });
    shelf.job(3).run(|world| {
        assert_eq!(world.saved_bytes("grown")?, Some(grown(world, 4).len() * 9));
        let (mut values, mut fixed) = (vec![Padded(0, 0.0); 200_000], vec![0; 700_001]);
        assert!(world.restore(State::new().slice("fixed", &mut fixed).vec("grown", &mut values))?);
        assert!(values == grown(world, 4) && fixed == pattern(4, 700_001));
        Ok(())
    });
}

#[test]
fn a_background_checkpoint_becomes_durable_with_no_further_call() {
    Shelf::new().give(Job::on_nodes(&[0, 1, 1])).run(|world| {
        world.start_checkpoint(State::new().value("step", &mut 7_u64))?;
        while !directory().join("tagrail-00000001").exists() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        world.await_checkpoint()?;
        assert_eq!(load(world)?, Some(7));
        Ok(())
    });
}

#[test]
fn a_blocking_checkpoint_takes_no_memory_for_its_state_or_its_sends() {
    Shelf::new().job(2).run(|world| {
        let (mut state, data, other) = (vec![1_u8; 48 << 20], vec![2_u8; 48 << 20], 1 - world.rank());
        world.scope(|scope| {
            world.to(other).start(scope, &data)?;
            let before = crate::memory_bytes("VmHWM");
            world.checkpoint(State::new().slice("state", &mut state))?;
            assert!(crate::memory_bytes("VmHWM") - before < 12 << 20);
            world.from(other).receive(&mut state).map(drop)
        })
    });
}

#[test]
fn hooks_nest_and_one_that_fails_calls_the_checkpoint_off_everywhere() {
    Shelf::new().job(2).run(|world| {
        let log = Arc::new(Mutex::new(String::new()));
        let add = |name: &'static str, fails: bool| {
            let log = Arc::clone(&log);
            world.set_checkpoint_hook(name, move |moment| {
                *log.lock().unwrap() += &format!("{name}{moment:?} ");
                if fails && moment == Moment::Prepare { Err("not now") } else { Ok(()) }
            });
        };
        let heard = || std::mem::take(&mut *log.lock().unwrap());
        ["a", "b", "c"].into_iter().for_each(|name| add(name, name == "b" && world.rank() == 1));
        says(save(world, 1), ErrorKind::Checkpoint, "on rank 1: the hook `b` failed at Prepare: not now");
        assert_eq!(heard(), "cPrepare bPrepare aPrepare aContinue bContinue cContinue ");
        assert_eq!((load(world)?, heard()), (None, String::new()));
        add("b", false);
        world.remove_checkpoint_hook("a");
        save(world, 2).and_then(|()| load(world))?;
        assert_eq!(heard(), "cPrepare bPrepare bContinue cContinue bRestart cRestart ");
        let fails = world.rank() == 0;
        world.set_checkpoint_hook("c", move |moment| {
            if fails && moment == Moment::Continue { Err("late") } else { Ok(()) }
        });
        says(save(world, 3), ErrorKind::Checkpoint, "on rank 0: the hook `c` failed at Continue");
        Ok(())
    });
}

#[test]
fn a_signal_to_one_rank_or_the_interval_makes_a_checkpoint_due_on_all() {
    let shelf = Shelf::new();
    shelf.job(3).env("TAGRAIL_CHECKPOINT_SIGNAL", " sigusr2").run(|world| {
        assert!(!world.is_checkpoint_due()?);
        if world.rank() == 2 {
            signal_hook::low_level::raise(libc::SIGUSR2).unwrap();
        }
        assert!(world.is_checkpoint_due()? && world.is_checkpoint_due()?);
        save(world, 1)?;
        assert!(!world.is_checkpoint_due()?);
        Ok(())
    });
    shelf.job(3).env("TAGRAIL_CHECKPOINT_INTERVAL", "20ms").run(|world| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert!(world.is_checkpoint_due()?);
        Ok(())
    });
    Job::new(2).env("TAGRAIL_CHECKPOINT_INTERVAL", "1ns").run(|world| {
        assert_eq!((world.is_checkpoint_due()?, load(world)?), (false, None));
        says(save(world, 1), ErrorKind::Setting, "set TAGRAIL_CHECKPOINT_DIR");
        Ok(())
    });
}

/// Every release must pass this with these very files.
#[test]
fn the_checkpoint_of_format_1_opens() {
    let shelf = Shelf::new();
    shelf.visit(|path| {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-1");
        assert!(
            std::process::Command::new("cp").arg("-r").arg(fixture).arg(path).status().unwrap().success()
        );
    });
    shelf.job(2).run(|world| {
        let (other, mirror) = (1 - world.rank(), world.split(Some(0), -(world.rank() as i64))?.unwrap());
        let (mut step, mut name) = (0_u64, Vec::<u8>::new());
        assert!(world.restore(State::new().value("step", &mut step).vec("näme", &mut name))?);
        assert_eq!((step, name), (42, format!("rank {}", world.rank()).into()));
        for (tag, data) in [(1, vec![other as u8; 5]), (2, vec![7; 9000]), (3, vec![])] {
            let (received, status) = world.from(other).any_tag().receive_vec::<u8>()?;
            assert_eq!((status.tag, received), (tag, data));
        }
        assert_eq!(mirror.from(world.rank()).tag(u64::MAX).receive_value::<u32>()?.0, 99);
        Ok(())
    });
}

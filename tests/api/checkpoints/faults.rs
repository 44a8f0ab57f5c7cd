//! Damaged files, jobs that do not suit their checkpoints, and disks that refuse.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use tagrail::{ErrorKind, State};

use super::{Shelf, directory, load, names, save, says};
use crate::common::{Job, finish};

fn with_two_generations() -> Shelf {
    let shelf = Shelf::new();
    shelf.job(2).run(|world| save(world, 1).and_then(|()| save(world, 2)));
    shelf
}

fn change(file: &Path, how: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    how(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[track_caller]
fn verify(directory: &Path, is_good: bool, words: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tagrail"));
    command.args(["checkpoint", "--verbose"]).arg(directory);
    let outcome = finish(command, std::time::Duration::from_secs(60));
    assert!(outcome.status.success() == is_good && outcome.output.contains(words), "{outcome:?}");
}

#[test]
fn a_damaged_generation_is_passed_over_aloud_and_the_good_one_outlasts_it() {
    type Harm = fn(&Path);
    let harms: [(&str, Harm, &str); 5] = [
        ("rank-1", |file| change(file, |bytes| bytes.truncate(50)), "rank-1 is damaged"),
        ("rank-0", |file| change(file, |bytes| *bytes.iter_mut().nth_back(9).unwrap() ^= 1), "its checksum"),
        ("rank-1", |file| fs::remove_file(file).unwrap(), "rank-1: No such file"),
        ("manifest", |file| fs::remove_file(file).unwrap(), "manifest: No such file"),
        (
            "rank-1",
            |file| _ = fs::copy(file.to_str().unwrap().replace("00000002", "00000001"), file),
            "another checkpoint",
        ),
    ];
    for (name, harm, words) in harms {
        let shelf = with_two_generations();
        shelf.visit(|path| {
            verify(path, true, "whole\n  rank 0: \"step\" 8 bytes, 0 messages");
            harm(&path.join("tagrail-00000002").join(name));
            verify(path, false, words);
        });
        shelf.job(2).run_and_judge(
            |world| load(world).map(|step| assert_eq!(step, Some(1))).and_then(|()| save(world, 3)),
            |job| {
                assert!(
                    job.output.contains("passing over tagrail-00000002") && job.output.contains(words),
                    "{job:?}"
                )
            },
        );
        shelf.visit(|path| assert_eq!(names(path), ["tagrail-00000001", "tagrail-00000003", "tagrail.lock"]));
    }
}

#[test]
fn with_no_whole_generation_there_is_no_fresh_start_unless_none_was_ever_completed() {
    let shelf = with_two_generations();
    let each = |path: &Path, act: fn(&Path)| {
        (1..=2).for_each(|number| act(&path.join(format!("tagrail-{number:08}"))))
    };
    shelf.visit(|path| each(path, |folder| fs::remove_file(folder.join("manifest")).unwrap()));
    shelf.job(2).run(|world| {
        says(load(world), ErrorKind::Checkpoint, "no checkpoint is whole");
        Ok(())
    });
    shelf.visit(|path| {
        each(path, |folder| fs::rename(folder, folder.with_extension("part")).unwrap());
        verify(path, false, "holds no checkpoint");
    });
    shelf.job(2).run(|world| load(world).map(|step| assert_eq!(step, None)).and_then(|()| save(world, 1)));
    shelf.visit(|path| assert_eq!(names(path), ["tagrail-00000003", "tagrail.lock"]));
}

#[test]
fn another_rank_count_other_regions_and_a_newer_format_are_refused_and_harm_nothing() {
    let shelf = with_two_generations();
    let refuses = |ranks, kind, words| {
        shelf.job(ranks).run(|world| {
            says(save(world, 3), kind, words);
            says(load(world), kind, words);
            Ok(())
        })
    };
    refuses(3, ErrorKind::Checkpoint, "a job of 2 ranks, but this one has 3");
    shelf.job(2).run(|world| {
        let (mut room, mut more) = (vec![9_u8; 8 + world.rank()], vec![9_u8; 100]);
        let refused = |state: State, words| says(world.restore(state), ErrorKind::Checkpoint, words);
        refused(
            State::new().slice("step", &mut room),
            "rank 1: the region \"step\" has 9 bytes, but 8 were saved",
        );
        refused(State::new(), "is not protected now");
        refused(State::new().vec("step", &mut more).slice("new", &mut room), "\"new\" was not saved");
        assert!(more == [9; 100] && room[..8] == [9; 8]);
        says(save(world, 3), ErrorKind::Checkpoint, "after a failed restore");
        assert_eq!(load(world)?, Some(2));
        says(world.checkpoint(State::new().slice("", &mut room)), ErrorKind::Argument, "1 to 255 bytes");
        Ok(())
    });
    shelf.visit(|path| {
        change(&path.join("tagrail-00000002/manifest"), |bytes| {
            bytes[8] = 2;
            bytes.truncate(bytes.len() - 8);
            bytes.extend(twox_hash::XxHash3_64::oneshot(bytes).to_le_bytes());
        })
    });
    refuses(2, ErrorKind::Unsupported, "has format 2, but this release reads up to 1");
    shelf.visit(|path| assert_eq!(names(path), ["tagrail-00000001", "tagrail-00000002", "tagrail.lock"]));
}

#[test]
fn a_full_disk_and_a_limit_on_files_fail_on_all_ranks_and_leave_the_last_checkpoint() {
    let mount = r#"mkdir "$TAGRAIL_CHECKPOINT_DIR" && mount -t tmpfs -o size=1m none "$TAGRAIL_CHECKPOINT_DIR" && "$@""#;
    let small =
        Job::under(&["unshare", "-rm", "sh", "-c", mount, "sh", env!("CARGO_BIN_EXE_tagrail"), "run"], 2);
    Shelf::new().give(small).run(|world| {
        let mut large = vec![1_u8; world.rank() << 21];
        save(world, 1)?;
        says(
            world.checkpoint(State::new().vec("large", &mut large)),
            ErrorKind::Checkpoint,
            "rank-1: No space left",
        );
        // Only one rank asks how it went, and both learn it from the next checkpoint.
        world.start_checkpoint(State::new().vec("large", &mut large))?;
        if world.rank() == 0 {
            says(world.await_checkpoint(), ErrorKind::Checkpoint, "in the background failed");
        }
        says(save(world, 2), ErrorKind::Checkpoint, "No space left");
        assert_eq!(load(world)?, Some(2));
        assert_eq!(names(&directory()).len(), 3);
        setrlimit(Resource::Fsize, Rlimit { current: Some(1 << 20), maximum: None }).unwrap();
        says(world.checkpoint(State::new().vec("large", &mut large)), ErrorKind::Checkpoint, "ulimit -f");
        Ok(())
    });
}

#[test]
fn a_second_job_is_kept_out_of_the_directory() {
    let shelf = with_two_generations();
    let mut first_job = None;
    shelf.visit(|path| first_job = Some(tagrail::checkpoint::Directory::claim(path).unwrap()));
    shelf.job(2).run(|world| {
        says(load(world), ErrorKind::Checkpoint, "another job is using");
        Ok(())
    });
    drop(first_job);
    shelf.job(2).run(|world| {
        assert_eq!(load(world)?, Some(2));
        assert!(fs::File::open(directory().join("tagrail.lock")).unwrap().try_lock().is_err());
        world.barrier()
    });
}

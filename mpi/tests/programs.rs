//! Installs a tree, and runs the programs in `c/` on it as real jobs in both ABIs.

mod building;
mod fortran;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use tagrail_mpi_table::{Abi, Table, Value};
use tempfile::TempDir;

const ABIS: [Abi; 2] = [Abi::Standard, Abi::Mpich];
const STRICT: [&str; 5] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread"];

static TREE: LazyLock<PathBuf> = LazyLock::new(|| {
    let tree = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpi");
    // Under nextest each test is a process. The first installs, and leaves the others nothing to change.
    let turn = File::create(tree.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    install(&tree);
    tree
});

fn here(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A command with none of the variables that cargo adds, which would make it rebuild or find its own libraries.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let added = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR", "LD_LIBRARY_PATH"];
        if added.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed with {}:\n{}", output.status, text(&output));
    text(&output)
}

fn install(tree: &Path) {
    succeed(command(here("../scripts/install")).arg("--dev").arg(tree));
}

fn library(tree: &Path, abi: Abi) -> PathBuf {
    tree.join(if abi == Abi::Standard { "lib/libmpi_abi.so.1" } else { "lib/mpich/libmpich.so.12" })
}

struct Program {
    tree: PathBuf,
    abi: Abi,
    folder: TempDir,
}

impl Program {
    /// Compiles as a user would: with the wrapper, or for the MPICH ABI, as if against another library.
    fn build(tree: &Path, abi: Abi, source: &str) -> Self {
        Self::build_with(tree, abi, source, &[])
    }

    fn build_with(tree: &Path, abi: Abi, source: &str, more: &[&OsStr]) -> Self {
        let (folder, is_c) = (TempDir::new().unwrap(), source.ends_with(".c"));
        let mut compiler = match abi {
            Abi::Standard => command(tree.join(if is_c { "bin/mpicc" } else { "bin/mpicxx" })),
            Abi::Mpich => command(if is_c { "cc" } else { "c++" }),
        };
        compiler.args(STRICT).arg(here("tests/c").join(source)).arg("-o").arg(folder.path().join("program"));
        compiler.args(more);
        if abi == Abi::Mpich {
            Table::new(abi).write_headers(folder.path()).unwrap();
            compiler.arg("-I").arg(folder.path()).arg(library(tree, abi));
        }
        succeed(&mut compiler);
        Self { tree: tree.into(), abi, folder }
    }

    fn job(&self, ranks: usize) -> Command {
        self.job_under(ranks, &[])
    }

    fn job_under(&self, ranks: usize, wrapper: &[&str]) -> Command {
        let mut job = command("timeout");
        job.arg("120").arg(self.tree.join("bin/mpiexec")).args(["-n", &ranks.to_string()]);
        job.args((self.abi == Abi::Mpich).then_some("--abi=mpich"))
            .args(wrapper)
            .arg(self.folder.path().join("program"));
        job
    }

    #[track_caller]
    fn passes_on_nodes(&self, ranks: usize, nodes: usize) {
        let deal = format!(r#"TAGRAIL_NODE=n$((PMI_RANK % {nodes})) exec "$0""#);
        let output = succeed(&mut self.job_under(ranks, &["sh", "-c", &deal]));
        assert_eq!(output, format!("passed as one of {ranks}\n").repeat(ranks));
    }

    #[track_caller]
    fn passes(&self, ranks: usize) {
        assert_eq!(succeed(&mut self.job(ranks)), format!("passed as one of {ranks}\n").repeat(ranks));
    }
}

#[track_caller]
fn passes(source: &str, sizes: &[usize]) {
    for abi in ABIS {
        let program = Program::build(&TREE, abi, source);
        sizes.iter().for_each(|&ranks| program.passes(ranks));
    }
}

#[test]
fn messages_arrive_in_every_mode_and_form() {
    passes("messages.c", &[1, 2, 3]);
}

#[test]
fn collectives_between_nodes_go_on_while_every_rank_computes() {
    Program::build(&TREE, Abi::Standard, "background.c").passes_on_nodes(5, 3);
}

#[test]
fn a_checkpoint_from_one_abi_restores_in_the_other_with_its_messages() {
    let programs = ABIS.map(|abi| Program::build(&TREE, abi, "checkpoints.c"));
    for (ranks, first) in [(1, 0), (3, 1)] {
        let saved = TempDir::new().unwrap();
        succeed(programs[first].job(ranks).env("TAGRAIL_CHECKPOINT_DIR", saved.path()));
        succeed(
            programs[1 - first].job(ranks).env("TAGRAIL_CHECKPOINT_DIR", saved.path()).env("RESTARTED", "1"),
        );
    }
}

#[test]
fn windows_of_every_kind_work_on_one_node_and_on_several() {
    passes("windows.c", &[1, 3]);
    Program::build(&TREE, Abi::Standard, "windows.c").passes_on_nodes(4, 2);
}

#[test]
fn requests_complete_as_the_standard_says() {
    passes("requests.c", &[1, 3]);
}

#[test]
fn partitioned_and_generalized_requests_work_and_sends_can_be_cancelled() {
    passes("special.c", &[1, 3]);
}

#[test]
fn cancelled_and_freed_requests_lose_no_message() {
    passes("leaving.c", &[1, 3]);
}

#[test]
fn an_end_waits_for_its_own_freed_requests() {
    passes("freed.c", &[2]);
    Program::build(&TREE, Abi::Standard, "freed.c").passes_on_nodes(2, 2);
}

#[test]
fn datatypes_tell_how_they_were_made_and_pack_as_external32() {
    passes("decoding.c", &[1]);
}

#[test]
fn messages_pass_two_and_four_gibibytes() {
    Program::build(&TREE, Abi::Mpich, "large.c").passes(2);
}

#[test]
fn a_dump_names_communicators() {
    for abi in ABIS {
        assert_eq!(
            succeed(&mut Program::build(&TREE, abi, "dumped.c").job(1)),
            "passed as one of 1\n\
             rank 0, on MPI_COMM_WORLD:\n  unexpected message from rank 0, tag 8, 4 bytes\n\
             rank 0, on halo:\n  posted receive from rank 0, tag 7, 4 bytes\n"
        );
    }
}

#[test]
fn datatypes_pick_their_elements() {
    passes("datatypes.c", &[2]);
}

#[test]
fn collectives_follow_their_definitions() {
    passes("collectives.c", &[1, 2, 5]);
}

#[test]
fn topologies_and_their_collectives_hold_with_ranks_reordered_across_nodes() {
    for (source, abi) in
        ["topologies.c", "neighbours.c"].into_iter().flat_map(|name| ABIS.map(|abi| (name, abi)))
    {
        let program = Program::build(&TREE, abi, source);
        program.passes(6);
        program.passes_on_nodes(6, 4);
    }
}

#[test]
fn communicators_groups_attributes_and_info_work() {
    passes("objects.c", &[1, 4]);
}

#[test]
fn bad_arguments_get_their_class_and_cause() {
    passes("errors.c", &[2]);
}

#[test]
fn threads_share_the_library() {
    passes("threads.c", &[2]);
}

#[test]
fn a_tool_sees_only_the_programs_calls() {
    passes("profiled.c", &[2]);
}

#[test]
fn a_tool_library_works_preloaded_and_linked_in() {
    for abi in ABIS {
        let tool = Program::build_with(&TREE, abi, "tool.c", &["-shared", "-fPIC"].map(OsStr::new));
        let tool_file = tool.folder.path().join("program");
        let plain = Program::build(&TREE, abi, "profiled.c");
        let linked = Program::build_with(&TREE, abi, "profiled.c", &[tool_file.as_os_str()]);
        let mut preloaded = plain.job(2);
        preloaded.env("LD_PRELOAD", &tool_file).env("LD_LIBRARY_PATH", library(&TREE, abi).parent().unwrap());
        for mut job in [preloaded, linked.job(2)] {
            assert_eq!(succeed(&mut job).matches("the tool saw 1 barrier\n").count(), 2, "{job:?}");
        }
    }
}

#[test]
fn communicators_come_from_each_other_in_every_way() {
    passes("constructors.c", &[2, 5]);
}

#[test]
fn communicators_are_small_and_leave_nothing() {
    Program::build(&TREE, Abi::Standard, "many.c").passes(2);
}

#[test]
fn sessions_work_before_beside_and_after_the_world_model() {
    for abi in ABIS {
        let program = Program::build(&TREE, abi, "sessions.c");
        for steps in ["ouc", "ouc0ouc", "oucif", "ioucf", "oiufuc", "ifouc", "ioxufc", "ifxouc"] {
            let mut jobs = vec![program.job(3)];
            if abi == Abi::Standard {
                let hydra = jobs.push_mut(command("timeout"));
                hydra.args(["120", "mpiexec.hydra", "-n", "3"]).arg(program.folder.path().join("program"));
            }
            for mut job in jobs {
                assert_eq!(succeed(job.arg(steps)).matches("passed as one of 3").count(), 3, "{job:?}");
            }
        }
        let output = program.job(2).arg("ou").output().unwrap();
        assert!(
            !output.status.success() && text(&output).contains("without finalizing"),
            "{}",
            text(&output)
        );
    }
}

#[test]
fn each_program_of_a_job_knows_its_number() {
    let program = Program::build(&TREE, Abi::Standard, "numbered.c");
    let mut job = program.job(2);
    job.args(["0", ":", "-n", "1"]).arg(program.folder.path().join("program")).arg("1");
    succeed(&mut job);
}

#[test]
fn a_cxx_handler_may_throw() {
    passes("throwing.cpp", &[2]);
}

#[test]
fn a_fatal_error_names_rank_call_and_cause() {
    for abi in ABIS {
        let program = Program::build(&TREE, abi, "fatal.c");
        for (mistake, message) in [
            (
                "rank",
                "rank 1: MPI_Send: the destination is rank 2, but the communicator's ranks run from 0 to 1",
            ),
            ("abort", "rank 1: MPI_Abort: the program ends the job with code 42"),
            ("early", "MPI_Barrier: MPI is not initialized; call MPI_Init first"),
            ("late", "rank 1: MPI_Barrier: MPI_Finalize has been called"),
        ] {
            let output = program.job(2).arg(mistake).output().unwrap();
            let (code, text) = (output.status.code(), text(&output));
            assert!(text.contains(message) && text.contains("last words") == (mistake != "early"), "{text}");
            assert!(
                if mistake == "abort" { code == Some(42) } else { matches!(code, Some(1..100)) },
                "{code:?}"
            );
        }
    }
}

#[test]
fn a_library_exports_exactly_the_table_and_binds_none_of_it() {
    for abi in ABIS {
        let (table, library) = (Table::new(abi), library(&TREE, abi));
        let variables = table.constants.iter().filter(|constant| matches!(constant.value, Value::Symbol(_)));
        let functions = table.functions.iter().flat_map(|function| function.symbols());
        let expected: BTreeSet<_> = functions.chain(variables.map(|constant| constant.name.into())).collect();
        let exported =
            succeed(command("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(&library));
        assert_eq!(exported.lines().map(String::from).collect::<BTreeSet<_>>(), expected);
        assert!(!succeed(command("readelf").args(["--relocs", "--wide"]).arg(&library)).contains("MPI_"));
    }
}

#[test]
fn a_tree_works_after_a_move_to_an_awkward_path() {
    let folder = TempDir::new().unwrap();
    let (first, moved) = (folder.path().join("first place"), folder.path().join("it's, moved"));
    install(&first);
    fs::rename(first, &moved).unwrap();
    for abi in ABIS {
        Program::build(&moved, abi, "profiled.c").passes(2);
    }

    // What -show prints is a shell command, and its program runs with no launcher and no library path.
    let program = folder.path().join("a program");
    let mut wrapper = command(moved.join("bin/mpicc"));
    let shown = succeed(wrapper.arg("-show").arg(here("tests/c/profiled.c")).arg("-o").arg(&program));
    assert!(!program.exists());
    succeed(command("sh").args(["-c", &shown]));
    assert_eq!(succeed(&mut command(program)), "passed as one of 1\n");
}

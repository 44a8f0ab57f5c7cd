//! Runs the Fortran programs of this folder in both ABIs.

use super::*;

/// Compiles `sources`, which may hold one file of C. For the MPICH ABI, `flags` name the libraries.
fn build_with(abi: Abi, sources: &[&str], flags: &[&OsStr]) -> Program {
    let folder = TempDir::new().unwrap();
    let tool = |wrapper: &str, compiler: &str| {
        let mut tool = command(if abi == Abi::Standard { TREE.join(wrapper) } else { compiler.into() });
        tool.current_dir(folder.path()).args(["-I.", "-Wall", "-Werror"]);
        tool
    };
    let mut fortran = tool("bin/mpifort", "gfortran");
    if abi == Abi::Mpich {
        Table::new(abi).write_headers(folder.path()).unwrap();
        fortran.args(sources.contains(&"checks.f90").then_some("mpi.f90"));
    }
    for source in sources {
        let path = here("tests/fortran").join(source);
        if source.ends_with(".c") {
            succeed(tool("bin/mpicc", "cc").arg("-c").arg(path).arg("-oc.o"));
            fortran.arg("c.o");
        } else {
            fortran.arg(path);
        }
    }
    succeed(fortran.args(["-Wno-unused-dummy-argument", "-oprogram"]).args(flags));
    Program { tree: TREE.clone(), abi, folder }
}

fn build(abi: Abi, sources: &[&str], flags: &[&str]) -> Program {
    let libraries = [fortran_library(abi), library(&TREE, abi)];
    let libraries = libraries.iter().filter(|_| abi == Abi::Mpich).map(|file| file.as_os_str());
    build_with(abi, sources, &flags.iter().map(OsStr::new).chain(libraries).collect::<Vec<_>>())
}

fn fortran_library(abi: Abi) -> PathBuf {
    TREE.join(if abi == Abi::Standard { "lib/libtagrail_fortran.so.1" } else { "lib/mpich/libmpifort.so.12" })
}

#[test]
fn messages_and_collectives_work_through_the_module() {
    for abi in ABIS {
        let program = build(abi, &["checks.f90", "messages.f90"], &["-O2"]);
        program.passes(1);
        program.passes(3);
    }
}

#[test]
fn strings_callbacks_and_attributes_cross_languages() {
    for abi in ABIS {
        build(abi, &["checks.f90", "objects.f90", "mixed.c"], &[]).passes(3);
    }
}

#[test]
fn windows_give_their_memory_and_attributes() {
    for abi in ABIS {
        build(abi, &["checks.f90", "windows.f90"], &[]).passes(3);
    }
}

#[test]
fn a_partitions_count_has_the_width_of_its_abi() {
    for (abi, kind) in [(Abi::Standard, "-DCOUNT_KIND=MPI_COUNT_KIND"), (Abi::Mpich, "-DCOUNT_KIND=4")] {
        build(abi, &["checks.f90", "partitioned.F90"], &[kind]).passes(2);
    }
}

#[test]
fn the_module_has_types_for_handles_and_statuses() {
    for abi in ABIS {
        build(abi, &["checks.f90", "types.f90"], &[]).passes(1);
        build(abi, &["checks.f90", "statuses.f90"], &[]).passes(2);
    }
}

#[test]
fn a_program_finds_the_operators_and_types_of_mpichs_module() {
    let folder = TempDir::new().unwrap();
    let source = "module mpi_constants
        type MPI_Comm; sequence; integer MPI_VAL; end type
        contains
        logical function commeq(one, other); type(MPI_Comm) one, other; error stop; end
        end";
    let program = "use mpi_constants
        class(*), allocatable :: boxed
        allocate(boxed, source=MPI_Comm(7))
        if (transfer(boxed, 0) /= 7 .or. commeq(MPI_Comm(1), MPI_Comm(2))) error stop
        end";
    fs::write(folder.path().join("module.f90"), source).unwrap();
    fs::write(folder.path().join("program.f90"), program).unwrap();
    succeed(command("gfortran").args(["-fsyntax-only", "module.f90"]).current_dir(&folder));
    let libraries = [fortran_library(Abi::Mpich), library(&TREE, Abi::Mpich)];
    succeed(command("gfortran").args(["program.f90", "-oprogram"]).args(libraries).current_dir(&folder));
    succeed(&mut Program { tree: TREE.clone(), abi: Abi::Mpich, folder }.job(1));
}

#[test]
fn a_program_restarts_from_its_checkpoint() {
    let program = build(Abi::Standard, &["checks.f90", "checkpoints.f90"], &["-O2"]);
    for line in ["restored F", "restored T"] {
        let output =
            succeed(program.job(2).env("TAGRAIL_CHECKPOINT_DIR", program.folder.path().join("saved")));
        assert_eq!(output.matches(line).count(), 2, "{output}");
    }
}

#[test]
fn the_header_serves_fixed_form_under_each_way_of_naming_symbols() {
    for abi in ABIS {
        for naming in ["-funderscoring", "-fno-underscoring", "-fsecond-underscore"] {
            build(abi, &["included.f"], &[naming]).passes(2);
        }
    }
}

#[test]
fn the_mpich_abi_keeps_the_routines_of_mpi_1() {
    build(Abi::Mpich, &["checks.f90", "removed.f90"], &[]).passes(1);
}

#[test]
fn a_tool_in_c_sees_the_calls_that_are_not_pmpi() {
    for abi in ABIS {
        let program = build(abi, &["included.f", "../c/tool.c"], &[]);
        assert_eq!(succeed(&mut program.job(2)).matches("the tool saw 1 barrier\n").count(), 2);
    }
}

#[test]
fn the_mpich_abi_wins_over_an_rpath_to_another_fortran_library() {
    for name in ["libmpifort.so.12", "libmpichfort.so.12"] {
        let folder = TempDir::new().unwrap();
        let other = folder.path().join(name);
        fs::write(
            folder.path().join("other.f90"),
            "subroutine mpi_init()\nerror stop 'the other library'\nend\n",
        )
        .unwrap();
        let mut compiler = command("gfortran");
        compiler.args(["-shared", "-fPIC", "other.f90", "-o", name, &format!("-Wl,-soname,{name}")]);
        succeed(compiler.current_dir(folder.path()));
        let flags = format!(
            "-Wl,--disable-new-dtags,--export-dynamic,--unresolved-symbols=ignore-all,-rpath,{}",
            folder.path().display()
        );
        build_with(Abi::Mpich, &["included.f"], &[other.as_os_str(), flags.as_ref()]).passes(2);
    }
}

#[test]
fn the_module_refuses_a_wrong_argument() {
    let folder = TempDir::new().unwrap();
    let source = "use mpi\ncall MPI_Type_create_hvector(1, 1, 8, MPI_REAL, new, ierr)\nend\n";
    fs::write(folder.path().join("wrong.f90"), source).unwrap();
    let output =
        command(TREE.join("bin/mpifort")).args(["-c", "wrong.f90"]).current_dir(&folder).output().unwrap();
    assert!(!output.status.success() && text(&output).contains("stride"), "{}", text(&output));
}

#[test]
fn every_routine_of_the_module_is_exported_under_four_names() {
    for abi in ABIS {
        let folder = TempDir::new().unwrap();
        Table::new(abi).write_headers(folder.path()).unwrap();
        let module = fs::read_to_string(folder.path().join("mpi.f90")).unwrap().to_lowercase();
        let starts = |line| {
            ["subroutine ", "function ", "external "]
                .into_iter()
                .find_map(|start| str::strip_prefix(line, start))
        };
        let routines: Vec<_> =
            module.lines().filter_map(starts).filter_map(|rest| rest.split('(').next()).collect();
        assert!(
            ["mpi_file_open", "pmpi_win_allocate_cptr", "mpi_win_dup_fn"]
                .iter()
                .all(|name| routines.contains(name))
        );
        let exported = succeed(
            command("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(fortran_library(abi)),
        );
        let exported: BTreeSet<_> = exported.lines().collect();
        for name in routines {
            for symbol in [name.into(), format!("{name}_"), format!("{name}__"), name.to_uppercase()] {
                assert!(exported.contains(&*symbol), "{symbol}");
            }
        }
    }
}

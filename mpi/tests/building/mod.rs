//! Builds the three programs of this folder with each build system, against a tree that has been moved.

use super::*;

/// Runs `script` in a copy of this folder, with `$TREE` set. It must leave `c`, `cpp` and `f90` in `out`.
#[track_caller]
fn builds_in(name: &str, script: &str) {
    let folder = TempDir::new().unwrap();
    let (tree, project) = (folder.path().join(name), folder.path().join("project"));
    for (from, to) in [(&*TREE, &tree), (&here("tests/building"), &project)] {
        succeed(command("cp").arg("--archive").arg(from).arg(to));
    }
    let mut shell = command("timeout");
    succeed(
        shell
            .args(["120", "bash", "-euo", "pipefail", "-c", script])
            .current_dir(&project)
            .env("TREE", &tree),
    );
    for program in ["c", "cpp", "f90"].map(|name| project.join("out").join(name)) {
        let loaded = succeed(command("ldd").arg(&program));
        assert!(loaded.contains(&format!("libmpi_abi.so.1 => {}/", tree.display())), "{loaded}");
        let mut job = command(tree.join("bin/mpiexec"));
        assert_eq!(succeed(job.args(["--timeout", "60", "-n", "2"]).arg(program)), "Tagrail 2\n".repeat(2));
    }
}

#[test]
fn cmake_finds_the_tree_and_its_launcher() {
    builds_in(
        "moved here",
        r#"cmake -B out -DMPI_HOME="$TREE"; cmake --build out
        grep -Fx "MPIEXEC_EXECUTABLE:FILEPATH=$TREE/bin/mpiexec" out/CMakeCache.txt"#,
    );
}

#[test]
fn meson_finds_the_tree() {
    builds_in("moved here", "PATH=$TREE/bin:$PATH; meson setup out; ninja -C out");
}

#[test]
fn autoconf_finds_the_tree() {
    builds_in("moved here", "PATH=$TREE/bin:$PATH; aclocal; autoconf; ./configure; make; ln -s . out");
}

#[test]
fn pkg_config_finds_the_tree() {
    builds_in(
        "moved",
        r#"export PKG_CONFIG_PATH=$TREE/lib/pkgconfig; mkdir out
        [[ $("$TREE/bin/tagrail" --version) == "tagrail $(pkg-config --modversion tagrail)" ]]
        cc hello.c -o out/c $(pkg-config --cflags --libs tagrail)
        c++ hello.cpp -o out/cpp $(pkg-config --cflags --libs mpi-cxx)
        gfortran hello.f90 -o out/f90 $(pkg-config --cflags --libs mpi-fort)"#,
    );
}

#[test]
fn the_module_file_loads_through_a_link_and_unloads() {
    builds_in(
        "moved here",
        r#"mkdir -p out site/tagrail; ln -s "$TREE"/share/modulefiles/tagrail/* site/tagrail
        export MODULEPATH=$PWD/site; before=$PATH; export MANPATH=/none
        eval "$(modulecmd bash load tagrail)"
        [[ $MPI_HOME == "$TREE" ]]; pkg-config --exists tagrail-fort
        [[ $(man -w tagrail) == "$TREE"/* && $MANPATH == *:/none: ]]
        mpicc hello.c -o out/c; mpic++ hello.cpp -o out/cpp; mpif90 hello.f90 -o out/f90
        eval "$(modulecmd bash unload tagrail)"
        [[ $PATH == "$before" && $MANPATH == /none && ! -v MPI_HOME ]]"#,
    );
}

#[test]
fn only_a_gfortran_that_needs_it_is_told_to_allow_buffers_of_any_type() {
    let script = r#"printf '%s\n' "include 'mpif.h'" 'call MPI_Bcast('{i,x}', 1, MPI_INTEGER, 0, MPI_COMM_WORLD, ierr)' end >old.f90
        mpifort old.f90
        for version in 'GNU Fortran (GCC) 8.5.0 20210514 (Red Hat 8.5.0-22)' 'flang version 19.1.7'; do
          echo "echo '$version'" >other
          [[ $(mpifort '-fc=sh other' -show) != *mismatch* ]]
        done
        [[ $(mpicc -show) != *mismatch* ]]"#;
    let (folder, start) = (TempDir::new().unwrap(), "PATH=$TREE/bin:$PATH");
    succeed(
        command("bash").args(["-ec", &format!("{start}; {script}")]).current_dir(&folder).env("TREE", &*TREE),
    );
}

#[test]
fn a_wrapper_answers_queries_and_names_those_it_knows() {
    let ask = |flags: &[&str]| {
        let output =
            command(TREE.join("bin/mpif77")).args(flags).env("MPI_FC", "other -O1").output().unwrap();
        (
            output.status.code(),
            text(&output).replace(TREE.canonicalize().unwrap().to_str().unwrap(), "T").replace('"', ""),
        )
    };
    let link = "-LT/lib -Wl,-rpath,T/lib -ltagrail_fortran -lmpi_abi";
    for (flags, answer) in [
        (&["-show"][..], &*format!("other -O1 -IT/include {link}")),
        (&["-compile_info", "-fc=third"], "third -IT/include"),
        (&["-show", "-c", "a.f"], "other -O1 -IT/include -c a.f"),
        (&["-show-link-info"], link),
        (&["--showme:libs"], "tagrail_fortran mpi_abi"),
    ] {
        assert_eq!(ask(flags), (Some(0), format!("{answer}\n")));
    }
    let (code, message) = ask(&["-showme:all of it"]);
    assert!(code == Some(2) && message.contains("incdirs"), "{message}");
}

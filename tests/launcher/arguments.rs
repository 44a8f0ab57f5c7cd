//! The command lines that job scripts hold.

use crate::common::cpus;
use crate::rig::{ranks, shell};

const WHO: &str = r#"echo "$PMI_RANK/$PMI_SIZE""#;
const WHERE: &str = r#"echo "$PMI_RANK" $(grep Cpus_allowed_list /proc/self/status | cut -f2)"#;

#[test]
fn every_spelling_of_two_ranks_starts_two() {
    let spellings = [
        "-n 2",
        "-np 2",
        "--np 2",
        "--np=2",
        "-n2",
        "-c 2",
        "-n ' 2 '",
        "-ppn 2",
        "-N 2",
        "-n 2 --",
        "-host localhost:2",
        "-H LOCALHOST,127.0.0.1",
        "-hosts $(uname -n) -n 2",
        "--map-by ppr:2:node",
        "--allow-run-as-root --oversubscribe --mca btl self,sm -mca pml ob1 -np 2",
        "-genvall -launcher fork -bind-to core -map-by socket -n 2",
        "--bind-to CORE:overload-allowed --map-by slot:OVERSUBSCRIBE -n 2",
    ];
    for flags in spellings {
        assert_eq!(ranks(flags, WHO).lines(), ["0/2", "1/2"], "{flags}");
    }
}

#[test]
fn mpiexec_and_mpirun_are_tagrail_run() {
    let job = shell("for n in mpiexec mpirun; do ln -s $TAGRAIL $n; ./$n -n 2 echo $n -n; done; ./mpirun -V");
    let version = concat!("Tagrail ", env!("CARGO_PKG_VERSION"));
    assert_eq!(job.lines(), [version, "mpiexec -n", "mpiexec -n", "mpirun -n", "mpirun -n"]);
}

#[test]
fn programs_share_one_job_but_not_their_own_variables() {
    let job = shell(
        r#"p='echo $PMI_RANK/$PMI_SIZE $0 $A,$B,$C,$D'
        D=d run -genv A 'a b' -x C=1 -x D -x UNSET -n 2 -env B=x=y sh -c "$p" one : -x C=2 sh -c "$p" two"#,
    );
    assert_eq!(job.lines(), ["0/3 one a b,x=y,1,d", "1/3 one a b,x=y,1,d", "2/3 two a b,,2,d"]);
    assert_eq!(shell("A=1 B=2 run -genvlist B -n 1 sh -c 'echo $A,$B'").lines(), [",2"]);
}

#[test]
fn arguments_reach_the_program_untouched() {
    let job = shell(r#"run -n 1 printf '%s|' '' 'a b' '$HOME' -np $'\xff' | od -An -c | tr -d ' \n'"#);
    assert_eq!(job.lines(), ["|ab|$HOME|-np|377|"]);
}

#[test]
fn a_program_is_found_in_its_directory_or_ours() {
    let job = shell(
        r#"mkdir sub; printf '#!/bin/sh\necho %s $(basename $(pwd))\n' ours >here; sed s/ours/its/ here >sub/there
        chmod +x here sub/there; run -wdir sub here : ./there"#,
    );
    assert_eq!(job.lines(), ["its sub", "ours sub"]);
}

#[test]
fn a_script_needs_no_interpreter_line_and_may_have_many_arguments() {
    assert_eq!(shell("echo 'echo $#' >f; chmod +x f; run -n 1 ./f $(seq 50000)").lines(), ["50000"]);
}

#[test]
fn a_job_inside_a_job_has_its_own_ranks() {
    let job = shell("run -n 1 $TAGRAIL run -n 2 env | grep ^PMI_[RS]");
    assert_eq!(job.lines(), ["PMI_RANK=0", "PMI_RANK=1", "PMI_SIZE=2", "PMI_SIZE=2"]);
}

#[test]
fn host_files_of_each_dialect_give_their_slots() {
    let files = [
        r"localhost:3",
        r"localhost slots=3 max_slots=9\n",
        r"\xef\xbb\xbf# ours\r\n\r\n  localhost\tSLOTS = 2 # two\r\n127.0.0.1\r\n",
        r"localhost\nlocalhost\nlocalhost\n",
    ];
    for file in files {
        assert_eq!(shell(&format!("printf '{file}' >hosts; run -f hosts echo")).lines().len(), 3, "{file}");
    }
}

#[test]
fn a_bad_command_line_names_its_fault() {
    let faults = [
        ("run", 2, "no program"),
        ("run -n 2 true :", 2, "no program"),
        ("run -n", 2, "-n: it needs N"),
        ("run -n 0 true", 2, "`0` is not a whole number"),
        ("run -n -1 true", 2, "`-1` is not a whole number"),
        ("run -n 4000000000 true", 2, "at most 4194304 ranks"),
        ("ulimit -n 100; run -n 100 true", 2, "ulimit -Hn"),
        ("run --bindto core true", 2, "did you mean --bind-to?"),
        ("run --rankfile ranks true", 2, "--placement takes a file"),
        ("run --bind-to cores true", 2, "did you mean core?"),
        ("run --cpus-per-rank 100000 true", 2, "cannot have 100000 cores"),
        ("run --tag-output=no true", 2, "takes no value"),
        ("run --timeout soon true", 2, "give a time"),
        ("run -n 2 --stdin 2 true", 2, "the last rank is 1"),
        ("run -f missing true", 2, "cannot read missing"),
        ("touch f; run -f f true", 2, "names no host"),
        ("run -wdir missing true", 2, "missing is not a directory"),
        ("run -x TAGRAIL_STAT=1 true", 2, "did you mean TAGRAIL_STATS?"),
        ("run --abi mpich true", 2, "libmpi.so.12"),
        ("run missing", 127, "cannot find the program missing"),
        ("touch f; run ./f", 126, "chmod +x"),
        ("printf '#!/bin/sh\\r\\n' >f; chmod +x f; run ./f", 127, "CRLF"),
    ];
    for (line, status, saying) in faults {
        shell(line).failed(status, saying);
    }
}

#[test]
fn the_mpich_abi_wins_over_an_rpath_but_follows_the_users_preload() {
    for prefix in ["plain", "with space:and colon"] {
        let job = shell(&format!(
            r#"mkdir -p old '{prefix}'/{{bin,lib/mpich/preload}}; cp $TAGRAIL '{prefix}/bin'
            library() {{ echo "char *$1(void) {{ return \"$2\"; }}" | cc -xc - -shared -fPIC -Wl,-soname,$4 -o "$3/$4"; }}
            library name old old libmpi.so.12; library name new '{prefix}/lib/mpich' libmpi.so.12
            for name in libmpi{{,ch}}{{,fort}}; do ln -s ../libmpi.so.12 '{prefix}/lib/mpich/preload/'$name.so.12; done
            library name tool . tool.so
            echo 'int puts(const char *); char *name(void); int main(void) {{ puts(name()); }}' >main.c
            cc main.c old/libmpi.so.12 -Wl,--disable-new-dtags,-rpath,$PWD/old
            TAGRAIL='{prefix}/bin/tagrail'
            run -n 1 ./a.out; run --abi mpich -n 1 ./a.out; run --abi=MPICH -x LD_PRELOAD=./tool.so -n 1 ./a.out"#
        ));
        assert_eq!(job.stdout, "old\nnew\ntool\n", "{job:?}");
    }
}

#[test]
fn ranks_are_bound_inside_the_inherited_mask() {
    let [first, second, ..] = cpus()[..] else { panic!("this test needs two CPUs") };
    let placed = |mask: &str, flags: &str| {
        let job = shell(&format!("taskset -c {mask} $TAGRAIL run {flags} sh -c '{WHERE}'"));
        job.lines().join(" ")
    };
    let both = format!("{first}{}{second}", if second == first + 1 { "-" } else { "," });
    assert_eq!(placed(&both, "-n 2"), format!("0 {first} 1 {second}"));
    assert_eq!(placed(&second.to_string(), "-n 2"), format!("0 {second} 1 {second}"));
    for flags in ["--bind-to none", "-x OMP_NUM_THREADS=2", "--mca hwloc_base_binding_policy none"] {
        assert_eq!(placed(&both, &format!("-n 2 {flags}")), format!("0 {both} 1 {both}"), "{flags}");
    }
}

#[test]
fn hundreds_of_ranks_start_under_a_low_soft_limit_and_keep_it() {
    let job = shell("ulimit -Sn 256; run -n 300 sh -c 'ulimit -Sn'");
    assert_eq!(job.lines(), ["256"; 300]);
}

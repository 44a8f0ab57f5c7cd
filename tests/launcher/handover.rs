//! What becomes of a job for other nodes. Stand-ins take the launchers' place; `tests/launchers` has the real ones.

use crate::rig::{Ended, shell};

const SLURM: &str = "SLURM_JOB_NUM_NODES=3 SLURMD_NODENAME=n1";

/// Runs `script` where `srun` and `mpiexec.hydra` print their arguments, and `./p` prints what it was given.
fn at_a_site(script: &str) -> Ended {
    shell(&format!(
        r#"mkdir bin; PATH=$PWD/bin:$PATH
        printf '#!/bin/sh\necho "${{0##*/}} $* $LD_PRELOAD$SLURM_NTASKS_PER_NODE"; exit ${{STATUS:-0}}' >bin/srun
        printf '#!/bin/sh\necho "$MPI_APPNUM|$A|${{PWD##*/}}|$*"' >p
        chmod +x p bin/srun; cp bin/srun bin/mpiexec.hydra
        {script}"#
    ))
}

#[track_caller]
fn assert_hands_over(script: &str, words: &str) {
    let job = at_a_site(script);
    assert!(job.stdout.contains(words), "no `{words}` in {job:?}");
    job.failed(0, "; running ");
}

#[test]
fn in_an_allocation_srun_gets_the_same_layout() {
    let layouts = [
        ("", "srun --mpi=pmi2 --kill-on-bad-exit --overlap --input=0 --export=ALL /"),
        ("-n 2", "--ntasks=2 --nodes=2 /"),
        ("-ppn 4", "--ntasks=12 --distribution=plane=4 /"),
        ("-n 5 --map-by ppr:4:node", "--ntasks=5 --nodes=2 --distribution=plane=4 /"),
        ("-n 6 --map-by node", "--ntasks=6 --distribution=plane=1 /"),
        ("-H n9,n9,n10,n10", "--ntasks=4 --distribution=plane=2 --nodes=2 --nodelist=n9,n10 /"),
        ("-H n1,n2,n3 -ppn 2 -n 3", "--distribution=plane=2 --nodes=2 --nodelist=n1,n2 /"),
        ("-H n2:2,localhost -n 4", "--distribution=arbitrary --nodelist=n2,n2,n1,n2 /"),
        ("--cores-per-rank 4 --bind-to core", "--cpus-per-task=4 --threads-per-core=1 --cpu-bind=cores /"),
        ("-l --stdin none --oversubscribe -genvnone", "--overcommit --input=none --label --export=NONE /"),
    ];
    for (flags, words) in layouts {
        assert_hands_over(&format!("{SLURM} run {flags} ./p"), words);
    }
}

#[test]
fn the_allocations_own_layout_holds_only_for_its_own_number_of_ranks() {
    let batch = format!("{SLURM} SLURM_NTASKS=6 SLURM_NTASKS_PER_NODE=2 SLURM_CPUS_PER_TASK=8");
    assert_hands_over(&format!("{batch} run -n 6 /bin/true"), "--ntasks=6 --cpus-per-task=8 /bin/true 2\n");
    assert_hands_over(&format!("{batch} run -n 48 /bin/true"), "--ntasks=48 /bin/true \n");
}

#[test]
fn a_login_node_gets_no_rank_and_an_earlier_step_misleads_nobody() {
    assert_hands_over("SLURM_JOB_NUM_NODES=1 SLURM_JOB_NODELIST=n7 run -n 1 ./p", "srun");
    let earlier =
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=1 PMI_FD=9 PMI_RANK=0 PMI_SIZE=1";
    assert_hands_over(&format!("{SLURM} SLURM_NNODES=3 {earlier} run -n 4 ./p"), "srun");
}

#[test]
fn without_slurm_hydra_gets_the_hosts_and_the_flags() {
    let flags =
        "-H localhost:2,b:2 -launcher rsh --bind-to socket -l -n 1 -envnone /bin/true : -n 3 /bin/false";
    let words = "mpiexec.hydra -launcher rsh -hosts localhost:2,b:2 -bind-to socket -prepend-rank \
                 -n 1 -envnone /bin/true : -n 3 /bin/false";
    assert_hands_over(&format!("run {flags}"), words);
    assert_hands_over("printf 'a\\nb\\n' >f; PBS_NODEFILE=f run -ppn 3 ./p", "mpiexec.hydra -ppn 3 -n 6 /");
}

#[test]
fn each_program_keeps_its_hosts_and_ranks_per_node() {
    let layouts = [
        ("-host n2 -n 2 ./p : -host n3 -n 2", "n2:2,n3:2", "plane=2 --nodes=2 --nodelist=n2,n3 "),
        ("-H a,b -ppn 1 ./p : -H c -ppn 3", "a:1,b:1,c:3", "--nodelist=a,b,c,c,c "),
        ("-hosts a,b -n 3 ./p : -host c ./p : -n 2", "a:1,b:1,a:1,c:1,a:1,b:1", "--nodelist=a,b,a,c,a,b "),
        ("--map-by ppr:2:node -H a,b -n 3 ./p : -H c", "a:2,b:1,c:2", "--nodelist=a,a,b,c,c "),
        ("-H a:2,b:2 -n 2 ./p : -H a:2,b:2 -n 2", "a:2,b:2", "plane=2 --nodes=2 --nodelist=a,b "),
        ("-H a,b ./p : -n 3", "a,b", "plane=1 --nodes=2 --nodelist=a,b "),
    ];
    for (flags, hydra, srun) in layouts {
        assert_hands_over(&format!("run {flags} ./p"), &format!("hydra -hosts {hydra} -n"));
        assert_hands_over(&format!("{SLURM} run {flags} ./p"), srun);
    }
    let unclear = [
        ("-host localhost -n 1 ./p : -n 3", "Write `-host LIST` before true"),
        ("-ppn 1 -n 2 true : -ppn 4 -n 8", "Write `-host LIST` before true"),
        ("--cores-per-rank 4 ./p : --cores-per-rank 1", "hold for all programs"),
    ];
    for (flags, saying) in unclear {
        at_a_site(&format!("{SLURM} run {flags} true")).failed(2, saying);
    }
}

#[test]
fn a_host_file_in_hydras_variables_counts_unless_a_flag_names_hosts() {
    for name in ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"] {
        assert_hands_over(&format!("echo a:2 >f; {name}=f run ./p"), "-hosts a:2 -n 2 /");
        assert_hands_over(
            &format!("echo a:2 >f; {name}=f run -host b ./p : -n 2 ./p"),
            "-hosts b:1,a:2 -n 1 /",
        );
        assert_eq!(shell(&format!("{name}=missing run -host localhost -n 1 echo here")).lines(), ["here"]);
        shell(&format!("{name}=missing run true")).failed(2, &format!("{name}: cannot read missing"));
    }
}

#[test]
fn ranges_of_hosts_expand_and_names_keep_their_case() {
    assert_hands_over(
        &format!("{SLURM} run -H 'n[1,3-4]' -ppn 2 ./p"),
        "=6 --distribution=plane=2 --nodes=3 --nodelist=n1,n3,n4 /",
    );
    assert_hands_over("run -H 'n[09-10]:2,r[1-2]n[0]' ./p", "-hosts n09:2,n10:2,r1n0,r2n0 -n 6 /");
    assert_hands_over(
        "printf 'GPU[1, 3] Slots=2\\nA,b[7]\\n' >f; run -f f ./p",
        "-hosts GPU1:2,GPU3:2,A,b7 -n 6 /",
    );
    let faults = [
        ("-H 'n[1-4'", "not closed"),
        ("-H 'n1-4]'", "has no `[`"),
        ("-H 'n[4-1]'", "no range"),
        ("-H 'n[1-4000000000]'", "at most 1048576 hosts"),
        ("-H a,4", "\"4\" is no host's name"),
        ("-f <(echo; echo a b)", ":2: `b` is not a whole number"),
    ];
    for (flags, saying) in faults {
        at_a_site(&format!("run {flags} ./p")).failed(2, saying);
    }
}

#[test]
fn a_long_list_of_hosts_is_merged_or_goes_into_a_file() {
    let blocks = "printf '%.14s\\n' compute-node{89..10}-{1..128} >f";
    let turns = "for n in {1..128}; do printf '%s\\n' compute-node{10..89}; done >f";
    assert_hands_over(&format!("{blocks}; run -f f ./p"), "-hosts compute-node89:128,compute-node88:128,");
    let compare = r#"printf '#!/bin/bash\nfor w; do [[ $w != */fd/* && $w != *-hosts-* ]] || cmp f ${w#*=} && continue; exit 1; done; echo "$*"' |
        tee bin/srun >bin/mpiexec.hydra"#;
    for (list, site, words) in
        [(blocks, SLURM, "--nodelist=/"), (turns, SLURM, "--nodelist=/"), (turns, "", "-f /")]
    {
        let start = format!("{compare}; {list}; {site} run -f f");
        assert_hands_over(&format!("{start} ./p"), words);
        assert_hands_over(&format!("{start} --restarts 1 ./p"), words);
        let refused = format!(
            r#"export TMPDIR=$PWD; {start} --map-by ppr:1:core ./p 2>said; eval "$(grep '^    ' said)""#
        );
        assert!(at_a_site(&refused).lines()[0].contains(words));
    }
}

#[test]
fn the_launchers_status_is_the_jobs_and_it_runs_without_the_ranks_variables() {
    let job = at_a_site(&format!("STATUS=7 {SLURM} run -x LD_PRELOAD=tool.so /bin/true"));
    assert!(job.status == 7 && job.stdout.ends_with("LD_PRELOAD=tool.so /bin/true \n"), "{job:?}");
}

#[test]
fn each_rank_gets_its_program_with_any_words_and_directory() {
    let job = at_a_site(&format!(
        r#"printf '#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done; for n in 0 1 2; do SLURM_PROCID=$n "$@"; done' >bin/srun
        mkdir n=4; cp p n=4
        {SLURM} run -wdir bin -x "A=it's \$x" ./p 'a  b' : -n 2 -wdir n=4 -env A '' ./p $'\xff' '*'"#
    ));
    assert_eq!(job.stdout, "0|it's $x|bin|a  b\n1||n=4|\u{fffd} *\n1||n=4|\u{fffd} *\n", "{job:?}");
}

#[test]
fn what_cannot_be_handed_over_is_refused_with_a_command_that_runs() {
    let refusals = [
        (format!("{SLURM} run --bind-to l3cache"), "nothing like --bind-to a cache"),
        (format!("{SLURM} SLURM_STEP_NUM_TASKS=3 run"), "each might start the whole job"),
        ("run -H a,b --map-by ppr:2:socket".into(), "mpiexec.hydra has nothing like --map-by ppr"),
        ("PATH=/none run -H a,b".into(), "mpiexec.hydra is not on PATH"),
        ("mkdir own; ln -s $TAGRAIL own/mpiexec.hydra; PATH=own run -H a,b".into(), "is not on PATH"),
    ];
    for (start, saying) in refusals {
        let job = at_a_site(&format!(
            r#"{start} -n 4 /bin/true 'x;  y' 2>said; status=$?; cat said >&2; eval "$(grep '^    ' said)"; exit $status"#
        ));
        job.failed(2, saying);
        assert!(job.stdout.lines().count() == 1 && job.stdout.ends_with("4 /bin/true x;  y \n"), "{job:?}");
    }
}

#[test]
fn a_failed_launcher_runs_again_with_its_input_but_not_after_a_signal_or_timeout() {
    let attempts = |launcher: &str, flags: &str| {
        at_a_site(&format!(
            r#"printf '#!/bin/sh\ncat; {launcher}' >bin/srun; echo again >input
            {SLURM} run --restarts 2 {flags} ./p <input"#
        ))
    };
    let cases = [
        ("exit 5", "", 5, 3),
        ("test -e once && exit; touch once; exit 5", "", 0, 2),
        ("kill $PPID; exec sleep 30", "", 143, 1),
        ("exec sleep 30", "--timeout 1", 124, 1),
    ];
    for (launcher, flags, status, times) in cases {
        let job = attempts(launcher, flags);
        assert!(job.status == status && job.stdout == "again\n".repeat(times), "{launcher}: {job:?}");
    }
}

#[test]
fn the_launcher_hears_of_every_ending_but_a_hangup_under_nohup() {
    let cases = [
        ("", "kill -HUP $PPID", "HUP"),
        ("", "kill -QUIT $PPID", "QUIT"),
        ("", "kill -KILL $PPID", "TERM"),
        ("trap '' HUP;", "kill -HUP $PPID; sleep 0.2; kill -INT $PPID", "INT"),
    ];
    for (before, deed, heard) in cases {
        let job = at_a_site(&format!(
            r#"echo '#!/bin/sh
            for name in HUP QUIT TERM INT; do trap "echo $name; exit 1" $name; done
            {deed}; for n in $(seq 100); do sleep 0.1; done' >bin/srun
            {before} {SLURM} run --restarts 1 ./p"#
        ));
        assert_eq!(job.stdout, format!("{heard}\n"), "{job:?}");
    }
}

#[test]
fn a_mistake_is_found_before_the_launcher_starts() {
    let mistakes = [
        ("./missing", 127, "cannot find the program"),
        ("-x TAGRAIL_STAT=1 ./p", 2, "did you mean TAGRAIL_STATS?"),
        ("-H n2:4000000000,n1 ./p", 2, "at most 4194304 ranks"),
    ];
    for (words, status, saying) in mistakes {
        at_a_site(&format!("{SLURM} run {words}")).failed(status, saying);
    }
}

#[test]
fn a_job_stays_here_only_if_it_is_meant_for_one_node() {
    let staying = [
        ("", "-host localhost -n 2", 2),
        ("", "-n 1", 1),
        ("SLURM_JOB_NUM_NODES=1", "-n 2", 2),
        ("SLURM_NNODES=1", "-n 1", 1),
        ("SLURM_HET_SIZE=2", "-host localhost -n 2", 2),
        ("", "-hosts localhost echo here : -n 2", 3),
        ("", "-host localhost echo here : -host localhost -n 2", 3),
    ];
    for (variables, flags, ranks) in staying {
        assert_eq!(
            at_a_site(&format!("{SLURM} {variables} run {flags} echo here")).lines(),
            vec!["here"; ranks]
        );
    }
    shell("run -ppn 1 -n 2 true").failed(0, "all 2 ranks run on this node");
    shell(&format!("{SLURM} SLURM_NNODES=1 run -n 2 true")).failed(0, "1 of the allocation's 3 nodes");
    shell(&format!("{SLURM} SLURM_NNODES=1 SLURM_HET_SIZE=2 run -n 2 true"))
        .failed(2, "-K PROGRAM : PROGRAM\n");
}

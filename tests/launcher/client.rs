//! How a rank finds its launcher, and what it says to one that is as strict as Slurm.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use tagrail::base::{Peer, Result, Settings};
use tagrail::boot::{Client, Launcher, Origin, node_identity};

use crate::rig::shell;

fn origin(variables: &str) -> Result<Origin> {
    let variables: HashMap<_, _> =
        variables.split_whitespace().filter_map(|word| word.split_once('=')).collect();
    Origin::find(|name| variables.get(name).map(|value| value.to_string()))
}

#[test]
fn one_of_several_tasks_without_pmi_is_told_the_remedy() {
    let several = [
        "SLURM_STEP_ID=0 SLURM_NTASKS=2",
        "SLURM_STEP_NUM_TASKS=4",
        "OMPI_COMM_WORLD_SIZE=2",
        "PMI_SIZE=2 PMI_RANK=0",
    ];
    for variables in several {
        assert!(origin(variables).unwrap_err().to_string().contains("srun --mpi=pmi2"), "{variables}");
    }
}

#[test]
fn a_lone_task_or_a_batch_script_is_a_job_of_one_rank() {
    let alone = [
        "",
        "SLURM_NTASKS=8 SLURM_PROCID=0",
        "SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=4 PMI_JOBID=7.0 PMI_FD=5 PMI_RANK=0 PMI_SIZE=1",
        "SLURM_NTASKS=8 SLURM_STEP_ID=4294967290",
        "SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMIX_NAMESPACE=slurm.pmix.7.0",
    ];
    for variables in alone {
        assert_eq!(origin(variables).unwrap(), Origin::Alone, "{variables}");
    }
}

#[test]
fn a_descriptor_comes_before_a_port_and_needs_a_rank() {
    let socket = origin("PMI_FD=5 PMI_RANK=1 PMI_SIZE=2 PMI_PORT=h:1 PMIX_NAMESPACE=x").unwrap();
    assert_eq!(socket, Origin::Socket { descriptor: 5, rank: 1, size: 2 });
    assert!(origin("PMI_FD=5 PMI_SIZE=2").unwrap_err().to_string().contains("PMI_RANK"));
}

#[test]
fn pmix_comes_last_and_serves_prrte_even_if_srun_started_its_daemon_as_one_task() {
    assert_eq!(origin("PMIX_NAMESPACE=prterun-a-1@1 SLURM_STEP_NUM_TASKS=1").unwrap(), Origin::Pmix);
    assert_eq!(origin("PMIX_NAMESPACE=slurm.pmix.7.0 SLURM_STEP_NUM_TASKS=2").unwrap(), Origin::Pmix);
    let port = Origin::Port { address: "h:1".into(), id: 3 };
    assert_eq!(origin("PMI_PORT=h:1 PMI_ID=3 PMIX_NAMESPACE=x").unwrap(), port);
}

/// Takes each request in one read, and shows a key only after a barrier.
fn strict_server(mapping: &str, value_limit: usize) -> Client {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut visible = HashMap::from([("PMI_process_mapping".to_owned(), mapping.to_owned())]);
    std::thread::spawn(move || {
        let (mut staged, mut bytes) = (HashMap::new(), [0; 1024]);
        while let count @ 1.. = theirs.read(&mut bytes).unwrap() {
            let line = str::from_utf8(&bytes[..count]).unwrap().strip_suffix('\n').unwrap();
            let words: HashMap<_, _> = line.split(' ').map(|word| word.split_once('=').unwrap()).collect();
            assert!(words.values().all(|value| value.len() <= 512 && !value.contains(['=', ';', '\n'])));
            let answer = match words["cmd"] {
                "init" => "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into(),
                "get_maxes" => format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={value_limit}"),
                "get_my_kvsname" => "my_kvsname rc=0 kvsname=7.0".into(),
                "put" if words["kvsname"] == "7.0" && words["value"].len() < value_limit => {
                    staged.insert(words["key"].to_owned(), words["value"].to_owned());
                    "put_result rc=0".into()
                }
                "barrier_in" => {
                    visible.extend(staged.drain());
                    "barrier_out rc=0".into()
                }
                "get" if let Some(value) = visible.get(words["key"]) => {
                    // As Hydra 4.2 does.
                    format!("get_result rc=0 value={value} found=TRUE")
                }
                "get" => "get_result rc=1".into(),
                _ => return,
            };
            writeln!(theirs, "cmd={answer}").unwrap();
        }
    });
    Client::over(ours.into()).unwrap()
}

#[test]
fn records_of_any_length_fit_a_strict_servers_limits() {
    for value_limit in [64, 1024] {
        let client = strict_server("", value_limit);
        let records = [0, 1, 31, 62, 254, 255, 256, 510, 3000]
            .map(|length| (0..length).map(|n| n as u8).collect::<Vec<_>>());
        let peers = || (0..).map(Peer).zip(&records);
        peers().for_each(|(peer, record)| client.publish(peer, record).unwrap());
        assert!(client.fetch(Peer(0)).is_err());
        client.barrier().unwrap();
        peers().for_each(|(peer, record)| assert_eq!(&client.fetch(peer).unwrap(), record));
    }
}

#[test]
fn a_job_is_on_one_node_only_if_the_mapping_says_so() {
    let mappings = [
        ("(vector,(0,1,4))", true),
        ("(vector,(0,1,2),(0,1,1))", true),
        ("(vector,(0,2,1))", false),
        ("(vector,(0,1,2),(1,1,1))", false),
        ("(vector,(0,11,1))", false),
        ("", false),
    ];
    for (mapping, one_node) in mappings {
        assert_eq!(strict_server(mapping, 1024).is_one_node(), one_node, "{mapping}");
    }
}

#[test]
fn the_mapping_of_a_large_uneven_job_is_no_obstacle() {
    let runs: String = (0..5000).map(|node| format!(",({node},1,{})", 1 + node % 2)).collect();
    let client = strict_server(&format!("(vector{runs})"), 1024);
    assert!(!client.is_one_node() && client.barrier().is_ok());
}

#[test]
fn a_launcher_that_hangs_up_is_an_error() {
    let error = strict_server("", 1024).finalize().unwrap_err();
    assert!(error.to_string().contains("connection to the launcher is lost"), "{error}");
}

#[test]
fn a_rank_that_aborts_leaves_hydra_the_time_to_kill_it() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let answers =
        ["response_to_init", "maxes vallen_max=1024", "my_kvsname kvsname=kvs_7_0", "get_result rc=1"];
    answers.iter().for_each(|answer| writeln!(theirs, "cmd={answer}").unwrap());
    let (client, start) = (Client::over(ours.into()).unwrap(), Instant::now());
    client.abort(42).unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
    drop(client);
    assert!(std::io::read_to_string(theirs).unwrap().ends_with("cmd=abort exitcode=42\n"));
}

#[test]
fn a_flag_that_cannot_be_read_is_an_error_and_an_absent_one_is_not() {
    let client = strict_server("", 1024);
    client.raise("up");
    client.barrier().unwrap();
    assert!(client.is_raised("up").unwrap() && !client.is_raised("down").unwrap());
    client.finalize().unwrap_err();
    assert!(client.is_raised("up").is_err());
}

#[test]
fn a_flag_that_pmix_cannot_get_stops_the_start() {
    let job = shell(
        r#"cat >pmix.c <<'END'
#include <stdlib.h>
#include <string.h>
int PMIx_Get(void *owner, char *key, void *infos, size_t count, int **value) {
  if (!strstr(key, ".size")) return -1;
  *value = calloc(8, sizeof(int)), (*value)[0] = 14, (*value)[2] = 2;
  return 0;
}
END
        printf 'int PMIx_%s() { return 0; }\n' Init Finalize Abort Put Commit Fence Register_event_handler >>pmix.c
        printf 'char *PMIx_%s() { return "a fault"; }\n' Error_string Get_version >>pmix.c
        cc -shared -fPIC pmix.c -o libpmix.so.2
        LD_LIBRARY_PATH=. PMIX_NAMESPACE=job "$TAGRAIL" bench"#,
    );
    job.failed(1, "PMIx_Get of tagrail0-flags-1 failed");
}

#[test]
fn a_nodes_name_changes_its_identity() {
    let identity =
        |name| node_identity(&Settings::from_variables([("TAGRAIL_NODE", name)]).unwrap()).unwrap();
    assert_eq!(identity("a"), identity(" a\r"));
    assert!(identity("a") != identity("b") && identity("a") != identity(""));
}

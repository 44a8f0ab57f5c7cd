//! PMI-1's line format, and the launcher as its server.

use proptest::prelude::*;
use tagrail::boot::wire::{Decoder, Line, MAX_LINE_BYTES};

use crate::rig::ranks;

fn decode(bytes: &[u8], piece: usize) -> tagrail::base::Result<Vec<Line>> {
    let mut decoder = Decoder::new(MAX_LINE_BYTES);
    let mut lines = Vec::new();
    for mut piece in bytes.chunks(piece) {
        while decoder.fill(&mut piece).unwrap() {
            lines.extend(std::iter::from_fn(|| decoder.take().transpose()).collect::<Result<Vec<_>, _>>()?);
        }
    }
    Ok(lines)
}

proptest! {
    #[test]
    fn words_survive_however_the_stream_is_cut(
        lines in prop::collection::vec(prop::collection::hash_map("k[a-z_]{0,8}", "[!-~]{0,40}", 0..6), 0..8),
        piece in 1..200_usize,
    ) {
        let mut bytes = Vec::new();
        for words in &lines {
            words.iter().fold(Line::new("test"), |line, (key, value)| line.with(key, value)).encode(&mut bytes);
        }
        let decoded = decode(&bytes, piece).unwrap();
        prop_assert_eq!(decoded.len(), lines.len());
        for (line, words) in decoded.iter().zip(&lines) {
            prop_assert_eq!((line.command(), line.get("absent")), ("test", None));
            for (key, value) in words {
                prop_assert_eq!(line.get(key), Some(value.as_str()));
            }
        }
    }
}

#[test]
fn noise_gives_one_line_for_each_newline() {
    let mut random = fastrand::Rng::with_seed(1);
    let scraps: [&[u8]; 11] =
        [b"cmd", b"value", b"=", b" ", b"\n", b"\r", b"\0", b"\xff", b"\xc2", b"\xa0", "\u{2003}".as_bytes()];
    for _ in 0..5000 {
        let bytes =
            (0..random.usize(..60)).map(|_| random.choice(scraps).unwrap()).collect::<Vec<_>>().concat();
        let lines = decode(&bytes, random.usize(1..20)).unwrap();
        assert_eq!(lines.len(), bytes.iter().filter(|&&byte| byte == b'\n').count());
        for line in lines {
            assert!(!line.command().contains(char::is_whitespace));
            assert!(
                line.get("value").is_none_or(|value| line.to_string().contains(&format!("value={value}")))
            );
        }
    }
}

#[test]
fn a_value_may_hold_blanks_and_a_line_has_a_limit() {
    let line = &decode(b" cmd=put  key=a value=b c=d \r\n", 7).unwrap()[0];
    assert_eq!((line.command(), line.get("key"), line.get("value")), ("put", Some("a"), Some("b c=d")));
    assert!(decode(&[b'x'; MAX_LINE_BYTES], 100).is_ok());
    assert!(decode(&[b'x'; MAX_LINE_BYTES + 1], 100).is_err());
}

#[test]
fn each_barrier_shows_what_was_put_before_it() {
    let job = ranks(
        "-n 3",
        r#"join; for round in 1 2 3; do
            ask put kvsname=any key=k$PMI_RANK value=$PMI_RANK.$round; ask barrier_in
            ask get kvsname=any key=k$(((PMI_RANK + 1) % 3)); seen="$seen ${answer##*value=}"
        done; ask finalize; echo $seen"#,
    );
    assert_eq!(job.lines(), ["0.1 0.2 0.3", "1.1 1.2 1.3", "2.1 2.2 2.3"]);
}

#[test]
fn the_questions_that_mpich_asks_are_answered() {
    let job = ranks(
        "true : -n 1",
        "[ $PMI_RANK = 1 ] && for q in get_appnum get_universe_size get_maxes 'get key=PMI_process_mapping' \
         'get key=absent' 'lookup_name service=x'; do ask $q; echo $answer; done",
    );
    let answers = [
        "cmd=appnum rc=0 appnum=1",
        "cmd=get_result rc=-1 msg=no_such_key",
        "cmd=get_result rc=0 value=(vector,(0,1,2))",
        "cmd=lookup_result rc=-1 msg=no_name_service",
        "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
        "cmd=universe_size rc=0 size=2",
    ];
    assert_eq!(job.lines(), answers);
}

#[test]
fn a_script_may_run_one_program_after_another() {
    let job = ranks("-n 2", "for _ in 1 2 3; do (join; ask barrier_in; ask finalize; echo $answer); done");
    assert_eq!(job.lines(), ["cmd=finalize_ack rc=0"; 6]);
}

#[test]
fn hundreds_of_ranks_meet_in_a_barrier() {
    assert_eq!(
        ranks("-n 300", "join; ask barrier_in; echo $answer; ask finalize").lines(),
        ["cmd=barrier_out rc=0"; 300]
    );
}

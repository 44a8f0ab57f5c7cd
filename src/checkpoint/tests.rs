//! The reader against files that are damaged, and against files that are made up but have a right checksum.

use std::fs;
use std::path::Path;

use super::*;

const GENERATION: Generation = Generation { number: 1, is_complete: true };
const MANIFEST: Manifest = Manifest { id: 7, ranks: 2, bytes: 0, time: 0 };

fn sample(directory: &Path) -> Vec<u8> {
    let message = SavedMessage { communicator: Some(2), source: 1, tag: 5, bytes: 3, send: None };
    let contents = Contents {
        id: MANIFEST.id,
        rank: 0,
        regions: vec![SavedRegion { name: "a \"b\"\n".into(), bytes: 4 }],
        communicators: vec![SavedComm { number: 2, place: 0, members: u64::MAX }],
        messages: vec![message, SavedMessage { send: Some(9), bytes: 1000, ..message }],
        sends: vec![SavedSend { destination: 1, key: 4, bytes: 2 }],
    };
    fs::create_dir(GENERATION.path(directory)).unwrap();
    let mut writer = Writer::create(GENERATION.rank_path(directory, 0), &contents, 9).unwrap();
    writer.put(b"abcdefghi").and_then(|()| writer.finish()).unwrap();
    assert_eq!(GENERATION.open(directory, &MANIFEST, 0).unwrap().1, contents);
    fs::read(GENERATION.rank_path(directory, 0)).unwrap()
}

fn open(directory: &Path, bytes: &[u8]) -> Result<(Reader, Contents)> {
    // A file system may take the overwriting of a file as a reason to sync it.
    fs::remove_file(GENERATION.rank_path(directory, 0)).unwrap();
    fs::write(GENERATION.rank_path(directory, 0), bytes).unwrap();
    GENERATION.open(directory, &MANIFEST, 0)
}

fn sealed(body: &[u8]) -> Vec<u8> {
    [body, &twox_hash::XxHash3_64::oneshot(body).to_le_bytes()].concat()
}

#[test]
fn every_flipped_bit_and_every_other_length_is_damage() {
    let directory = tempfile::tempdir().unwrap();
    let good = sample(directory.path());
    let flipped = (0..good.len() * 8).map(|bit| {
        let mut bytes = good.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    for bytes in
        flipped.chain((0..good.len()).map(|end| good[..end].to_vec())).chain([[&good[..], b"\0"].concat()])
    {
        let error = open(directory.path(), &bytes).unwrap_err();
        assert!(error.kind() == ErrorKind::Checkpoint && error.to_string().contains("is damaged"), "{error}");
    }
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let directory = tempfile::tempdir().unwrap();
    let mut bytes = sample(directory.path());
    bytes[8] += 1;
    let error = open(directory.path(), &sealed(&bytes[..bytes.len() - 8])).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("has format 2"), "{error}");
}

#[test]
fn a_made_up_file_is_refused_or_has_exactly_the_data_that_it_lists() {
    let directory = tempfile::tempdir().unwrap();
    let good = sample(directory.path());
    let words: [&[u8]; 9] =
        [b"18446744073709551615", b"4294967295", b"null", b"-", b"1", b"0", b"[[", b"\xff", b""];
    let (seeds, mut opened) = (std::env::var("FUZZ_SEEDS").map_or(10_000, |seeds| seeds.parse().unwrap()), 0);
    for seed in 0..seeds {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), good[..good.len() - 8].to_vec());
        for _ in 0..random.u8(1..3) {
            let digits = (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit()).collect::<Vec<_>>();
            let at = if random.bool() { random.usize(..bytes.len()) } else { random.choice(digits).unwrap() };
            bytes.splice(at..at + random.usize(..2), random.choice(words).unwrap().iter().copied());
        }
        if random.u8(..8) > 0 {
            let index_bytes = bytes.len() as u64 - 24 - 9;
            bytes[16..24].copy_from_slice(&index_bytes.to_le_bytes());
        }
        let Ok((mut reader, contents)) = open(directory.path(), &sealed(&bytes)) else { continue };
        reader.read(&mut vec![0; contents.data_bytes().unwrap() as usize + 8]).unwrap();
        assert!(reader.read(&mut [0]).is_err(), "seed {seed}");
        assert!(contents.messages.iter().all(|message| message.source < MANIFEST.ranks), "seed {seed}");
        assert!(Roll::default().restore(&contents).is_err() || contents.messages[0].communicator < Some(2));
        opened += 1;
    }
    assert!((seeds / 100..seeds / 2).contains(&opened), "{opened} files opened");
}

#[test]
fn only_tagrails_own_files_are_deleted_and_two_generations_stay() {
    let (home, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let path = home.path();
    let mut directory = Directory::claim(path).unwrap();
    let mut take = || {
        let draft = directory.begin(1).unwrap();
        Writer::create(draft.rank_path(path, 0), &Contents::default(), 0).unwrap().finish().unwrap();
        directory.complete(draft, &Manifest { ranks: 1, ..MANIFEST }).unwrap();
    };
    take();
    let own = fs::read(path.join("tagrail-00000001/rank-0")).unwrap();
    let foreign: [(_, &[u8]); 6] = [
        (path.join("notes"), b"mine"),
        (path.join("tagrail-00000002/manifest"), b"mine"),
        (path.join("tagrail-00000003.part/rank-0"), b"mine"),
        (path.join("tagrail-00000003.part/rank-0.copy"), &own),
        (path.join("tagrail-1/rank-0"), &own),
        (elsewhere.path().join("rank-0"), &own),
    ];
    for (file, bytes) in &foreign {
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, bytes)).unwrap();
    }
    std::os::unix::fs::symlink(elsewhere.path(), path.join("tagrail-00000004")).unwrap();
    (0..3).for_each(|_| take());
    drop(directory);
    foreign.iter().for_each(|(file, bytes)| assert_eq!(fs::read(file).unwrap(), *bytes));
    let numbers: Vec<_> =
        Generation::list(path).unwrap().iter().map(|generation| generation.number).collect();
    assert_eq!(numbers, [7, 6, 4, 3, 2]);
}

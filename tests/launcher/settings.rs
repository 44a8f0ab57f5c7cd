//! Settings as people type them, and their page in the manual.

use std::time::Duration;

use tagrail::base::settings::{DeviceChoice, Links, TABLE};
use tagrail::base::{ErrorKind, Result, Settings};

fn set(name: &str, value: &str) -> Result<Settings> {
    Settings::from_variables([(format!("TAGRAIL_{name}"), value)])
}

#[test]
fn values_are_read_however_they_are_typed() {
    for size in ["32M", "32MiB", "32 mb", "32768k", "33554432", " 32m\r\n", "\"32M\"", "0.03125G"] {
        assert_eq!(set("UNEXPECTED_BYTES", size).unwrap().unexpected_bytes, 32 << 20, "{size}");
    }
    for time in ["90", "90s", "1.5min", "1m 30s", "90000MS"] {
        assert_eq!(set("PEER_TIMEOUT", time).unwrap().peer_timeout, Duration::from_secs(90), "{time}");
    }
    for list in ["shm tcp", "SHM,tcp", " tcp ; Shm, "] {
        assert_eq!(set("LINKS", list).unwrap().links, Links { shm: true, verbs: false, tcp: true }, "{list}");
    }
    assert!(["1", "YES", "on", "True"].iter().all(|word| set("STATS", word).unwrap().stats));
    let choices =
        [("rxe0", None), ("mlx5_1", Some(2))].map(|(name, port)| DeviceChoice { name: name.into(), port });
    assert_eq!(set("DEVICES", "rxe0, mlx5_1:2").unwrap().devices, choices);
}

#[test]
fn a_blank_value_is_the_default_and_other_variables_are_ignored() {
    let blanks = TABLE.iter().map(|setting| (setting.name, " ")).chain([("TAGRAIL", "x"), ("LINKS", "x")]);
    assert_eq!(Settings::from_variables(blanks).unwrap(), Settings::default());
}

#[test]
fn a_mistake_is_named_with_its_remedy() {
    let mistakes = [
        ("LINK", "shm", "did you mean TAGRAIL_LINKS?"),
        ("stats", "1", "did you mean TAGRAIL_STATS?"),
        ("TIMEOUT", "1", "did you mean TAGRAIL_PEER_TIMEOUT?"),
        ("LINKS", "shm,verb", "did you mean verbs?"),
        ("LINKS", ",", "no link is left"),
        ("DEVICES", "rxe0:0", "ports from 1"),
        ("STATS", "maybe", "give 1 or 0"),
        ("UNEXPECTED_BYTES", "1M", "the least is 8MiB"),
        ("UNEXPECTED_BYTES", "-64M", "give a size"),
        ("SEND_QUEUE_DEPTH", "3", "from 4 to"),
        ("PEER_TIMEOUT", "0", "above zero"),
        ("PEER_TIMEOUT", "nan", "above zero"),
    ];
    for (name, value, remedy) in mistakes {
        let error = set(name, value).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Setting);
        assert!(
            error.to_string().contains(&format!("TAGRAIL_{name}")) && error.to_string().contains(remedy),
            "{error}"
        );
    }
}

#[test]
fn noise_is_refused_or_gives_usable_values() {
    let mut random = fastrand::Rng::with_seed(1);
    let scraps =
        ["0", "9", "99999999999", "e", "-", ".", ",", ":", " ", "'", "M", "EiB", "y", "s", "shm", "µ", "inf"];
    for _ in 0..20000 {
        let value: String = (0..random.usize(..6)).map(|_| random.choice(scraps).unwrap()).collect();
        if let Ok(settings) = Settings::from_variables([(random.choice(TABLE).unwrap().name, &value)]) {
            assert!(
                settings.unexpected_bytes >= 8 << 20
                    && (settings.links.shm || settings.links.verbs || settings.links.tcp)
            );
            assert!(std::time::Instant::now().checked_add(settings.peer_timeout).is_some(), "{value}");
        }
    }
}

#[test]
fn the_manual_lists_exactly_the_table() {
    let row = |setting: &tagrail::base::settings::Setting| {
        let default =
            if setting.default.is_empty() { "unset".into() } else { format!("`{}`", setting.default) };
        format!("| `{}` | {default} | {} |", setting.name, setting.help)
    };
    let rows: Vec<String> = TABLE.iter().map(row).collect();
    let listed: Vec<&str> =
        include_str!("../../docs/settings.md").lines().filter(|line| line.starts_with("| `")).collect();
    assert!(listed == rows, "docs/settings.md must hold these rows:\n{}", rows.join("\n"));
}

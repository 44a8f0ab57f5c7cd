//! What the command gives besides jobs: benchmark results, completions and its manual.

mod bench;
mod help;
#[expect(dead_code, reason = "these tests watch no running job")]
#[path = "../launcher/rig.rs"]
mod rig;

/// Runs a script that has `tagrail` on its PATH, and `on_terminal COMMAND`, which prints what a screen would get.
fn shell(script: &str) -> rig::Ended {
    rig::shell(&format!(
        r#"set -e; export PATH=${{TAGRAIL%/*}}:$PATH TERM=xterm SHELL=$BASH
        on_terminal() {{ script --quiet --return --command "$1" /dev/null; }}
        {script}"#
    ))
}

//! Completions in real shells, and the manual as `man` shows it.

use tagrail::base::settings::TABLE;

use crate::shell;

/// Types a command with tabs into `start`, a shell that has loaded its completions.
#[track_caller]
fn assert_completes(start: &str) {
    let ended = shell(&format!(
        r#"export HOME=$PWD PATH=$PWD/bin:$PATH; unset ZDOTDIR XDG_CONFIG_HOME XDG_DATA_HOME
        mkdir -p bin work .local/share/fish/generated_completions; touch 'my hosts' input.dat words
        echo '#!/bin/sh
        printf "%s|" "$@" > typed' | tee bin/mpiexec > bin/solver-x; chmod +x bin/*
        {{
          printf 'mpiexec -hostf\t my\t --abi=mp\t -wdir wo\t solver-\t inp\t : --tag-\t\n'
          until [ -s typed ]; do sleep 0.05; done; echo exit
        }} | {{ {start}; }} >&2
        cat typed"#
    ));
    let expected = "-hostfile|my hosts|--abi=mpich|-wdir|work|solver-x|input.dat|:|--tag-output|";
    assert_eq!(ended.stdout.replace("work/", "work"), expected, "{}", ended.stderr);
}

#[test]
fn bash_completes_flags_values_files_and_programs() {
    assert_completes("tagrail completions bash > rc; on_terminal 'bash --rcfile rc'");
}

#[test]
fn zsh_completes_them_from_its_function_path_or_a_sourced_script() {
    let load = "fpath+=(~); autoload compinit; compinit -u";
    assert_completes(&format!(
        "tagrail completions zsh > _tagrail; echo '{load}' > .zshrc; on_terminal 'zsh -d'"
    ));
    assert_completes(&format!(
        "echo '{load}; source <(tagrail completions zsh)' > .zshrc; on_terminal 'zsh -d'"
    ));
}

#[test]
fn fish_completes_them() {
    assert_completes(r#"on_terminal "fish -C 'tagrail completions fish | source'""#);
}

#[test]
fn the_manual_formats_without_warnings_and_has_every_flag_and_setting() {
    let page = shell("tagrail manual | man --warnings -l -");
    let help = shell("for command in run bench map; do tagrail $command --help; done");
    let words = |text: &str| Vec::from_iter(text.split([' ', ',', '\n']).map(String::from));
    let (page, help) = (words(&page.lines().join("\n")), words(&help.lines().join("\n")));
    let flags = help.iter().map(String::as_str).filter(|word| word.starts_with("--") && !word.ends_with('`'));
    let expected = Vec::from_iter(flags.chain(TABLE.iter().map(|setting| setting.name)));
    assert!(expected.contains(&"--hostfile") && expected.contains(&"--sizes"), "{expected:?}");
    for word in expected {
        assert!(page.iter().any(|shown| shown == word), "{word} is missing");
    }
}

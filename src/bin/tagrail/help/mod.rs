//! Shell completions and the manual page, both from the tables that define the command line.

mod manual;
mod suggestions;
mod syntax;

pub use manual::manual;
pub use suggestions::suggest;

/// A shell with completions.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Shell {
    /// The script knows no flag: it asks [`suggest`], so it never falls behind the command.
    pub fn script(self) -> &'static str {
        match self {
            Self::Bash => include_str!("tagrail.bash"),
            Self::Zsh => include_str!("tagrail.zsh"),
            Self::Fish => include_str!("tagrail.fish"),
        }
    }
}

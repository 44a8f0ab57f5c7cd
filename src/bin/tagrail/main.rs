//! The `tagrail` command.

fn main() {}

//! What Rust programs see.

//! A peer's links as one ordered, reliable channel.

//! Owns the parts.

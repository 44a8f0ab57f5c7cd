//! Tagged messages: the matcher and its protocols.

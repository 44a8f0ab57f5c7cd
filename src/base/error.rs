//! The one error type: a kind for programs to act on, and a message that names the cause.

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a program can act on it. Each kind has an MPI error class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument that no other kind describes.
    Argument,
    /// A buffer is missing or too small.
    Buffer,
    /// A count is out of range.
    Count,
    /// A datatype cannot be used here.
    Type,
    /// A tag is out of range.
    Tag,
    /// A communicator cannot be used here.
    Communicator,
    /// A rank is outside its communicator.
    Rank,
    /// A request is unknown or in the wrong state.
    Request,
    /// A root is outside its communicator.
    Root,
    /// A group cannot be used here.
    Group,
    /// A reduction does not apply to its datatype.
    Operation,
    /// A communicator lacks the topology that the call needs.
    Topology,
    /// The dimensions of a grid are not valid.
    Dimensions,
    /// A message is longer than the buffer that received it.
    Truncated,
    /// Memory cannot be had, or cannot be pinned.
    NoMemory,
    /// A `TAGRAIL_` setting has an unknown name or a bad value.
    Setting,
    /// The launcher failed or broke its protocol.
    Launcher,
    /// An RDMA device failed.
    Device,
    /// No link reaches a peer.
    Unreachable,
    /// A peer sent something that the protocol does not allow.
    Protocol,
    /// The operating system refused a call.
    System,
    /// The call is not allowed now, such as a second start.
    State,
    /// The feature is not built.
    Unsupported,
    /// A checkpoint cannot be written, is damaged, or does not suit this job.
    Checkpoint,
    /// An access lies outside its window.
    Range,
    /// An access to a window lies outside an epoch, or epochs are opened or closed out of turn.
    Epoch,
    /// Memory cannot be attached to a window, or detached.
    Attachment,
    /// A window's memory cannot be shared.
    Sharing,
}

/// A failure, with a message that names the cause and, where there is one, the way out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of `kind`. The message starts in lower case and has no full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The failure of a system call, made in order to do `what`.
    #[cold]
    #[doc(hidden)]
    pub fn system(what: &str, cause: impl Into<std::io::Error>) -> Self {
        let cause = cause.into();
        let is_out_of_files = cause.raw_os_error() == Some(libc::EMFILE);
        let advice = if is_out_of_files { "; raise the limit with ulimit -n" } else { "" };
        Self::new(ErrorKind::System, format!("cannot {what}: {cause}{advice}"))
    }

    /// The same, said of `subject`.
    #[doc(hidden)]
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self::new(self.kind(), format!("{subject}: {self}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

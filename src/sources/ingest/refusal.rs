//! Why a whole request is turned away.

/// A request that changed nothing. The message is for its sender, and quotes none of the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Malformed,
    TooDeep,
    TooLarge,
    UnsupportedType,
    UnsupportedEncoding,
    /// Metrics, logs or profiles.
    WrongSignal,
    WrongPath,
    WrongMethod,
    Unauthenticated,
    Timeout,
    /// The only one that is worth a retry as it is.
    Busy,
}

impl Reason {
    pub(crate) const ALL: [Self; 11] = [
        Self::Malformed,
        Self::TooDeep,
        Self::TooLarge,
        Self::UnsupportedType,
        Self::UnsupportedEncoding,
        Self::WrongSignal,
        Self::WrongPath,
        Self::WrongMethod,
        Self::Unauthenticated,
        Self::Timeout,
        Self::Busy,
    ];

    /// The `reason` label.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooDeep => "too_deep",
            Self::TooLarge => "too_large",
            Self::UnsupportedType => "unsupported_type",
            Self::UnsupportedEncoding => "unsupported_encoding",
            Self::WrongSignal => "wrong_signal",
            Self::WrongPath => "wrong_path",
            Self::WrongMethod => "wrong_method",
            Self::Unauthenticated => "unauthenticated",
            Self::Timeout => "timeout",
            Self::Busy => "busy",
        }
    }

    #[cold]
    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            message: message.into(),
        }
    }
}

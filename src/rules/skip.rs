use serde::{Deserialize, Serialize};

use crate::canonical::Invalid;

/// Why a line gave no rule. The messages are what `bloomgate lists` prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
pub enum Skip {
    #[error("not a host, URL or address")]
    Malformed,
    #[error("not a valid port")]
    Port,
    #[error("boilerplate, such as localhost or a heading")]
    Boilerplate,
    #[error("cosmetic rule, for a browser extension")]
    Cosmetic,
    #[error("modifier that a proxy cannot evaluate")]
    Modifier,
    #[error("inside a browser-specific !#if block")]
    Conditional,
    #[error("depends on a #fragment, which a proxy never sees")]
    Fragment,
    #[error("scheme other than http or https")]
    Scheme,
    #[error("points a name at a real address, which is not a block")]
    Redirect,
    #[error("setting or record that does not block")]
    NotABlock,
    #[error("depends on something other than the URL")]
    Trigger,
    #[error("would match almost every URL")]
    TooBroad,
    #[error("looks like a regex; set format = \"regex\"")]
    UndeclaredRegex,
    #[error("regex is invalid or needs look-around or back-references")]
    Regex,
    #[error("regex is over the size limit")]
    RegexTooBig,
    #[error("an allow rule must name its host to the end, or anyone could register a name that fits")]
    LooseAllow,
    #[error("the row has nothing in the rule column")]
    EmptyCell,
    #[error("a second host or URL in a row, outside the rule column")]
    OtherColumn,
    #[error(
        "the rest of its row does not agree with the list's action; setting `column` or `field` takes the unclear ones"
    )]
    Contrary,
    #[error("its policy is not the list's: REJECT for a block list, and DIRECT or PROXY for an allow list")]
    OtherPolicy,
    #[error("it comes after MATCH or FINAL")]
    Overruled,
    #[error("a file's hash or name, or another indicator that is no host or URL")]
    OtherIndicator,
    #[error("names another list; only .Include<...> is followed, in a file of under 1 MiB that `path` names")]
    Include,
    #[error("a client writes its own headers, so an allow rule takes no condition but the method")]
    AllowCondition,
    #[error("it is only for methods that its list is not for")]
    OtherMethods,
    #[error("the braces before a rule take only group = \"NAME\" and until = \"2027-01-31T08:00:00Z\"")]
    Scope,
}

impl From<Invalid> for Skip {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Scheme => Self::Scheme,
            Invalid::Port => Self::Port,
            Invalid::NoHost | Invalid::Host | Invalid::HostTooLong => Self::Malformed,
        }
    }
}

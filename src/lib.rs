//! A URL-blocklist filtering forward proxy. As a library, it loads lists and judges URLs as the proxy does.
//!
//! ```
//! use bloomgate::{Rules, Verdict};
//!
//! # fn main() -> anyhow::Result<()> {
//! let folder = tempfile::tempdir()?;
//! let list = folder.path().join("ads.txt");
//! std::fs::write(&list, "ads.test\nshop.test/tracker\n")?;
//!
//! let rules = Rules::from_lists([&list], folder.path().join("state"))?;
//! assert_eq!(rules.judge("http://shop.test/cart")?, Verdict::Allow);
//! assert_eq!(
//!     rules.judge("https://CDN.ads.test/x.js")?,
//!     Verdict::Block { list: "ads".into(), rule: "ads.test".into() }
//! );
//! # Ok(())
//! # }
//! ```

// Each module depends only on those above it.

mod os;

#[cfg(target_os = "linux")]
mod confine;

mod canonical;

mod rules;

mod filter;

mod index;

mod config;

mod lists;

mod policy;

mod library;

mod tls;

mod observe;

mod live;

mod proxy;

mod admin;

mod cli;

pub use library::{Rules, Verdict};

/// For this package's own binary, tests and benchmarks. Any release may change it.
#[doc(hidden)]
pub mod internals {
    pub use crate::cli::main;

    macro_rules! expose {
        ($($module:ident),*) => {$(
            pub mod $module {
                pub use crate::$module::*;
            }
        )*};
    }

    expose!(os, canonical, rules, filter, index, config, lists, policy);
}

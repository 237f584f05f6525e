//! Calls that only some systems have, each with a portable stand-in.

pub mod files;
pub mod memory;
pub mod sockets;
pub mod splice;
pub mod systemd;
pub mod trust;
pub mod usage;
pub mod writers;

/// Bytes fit for a secret, straight from the kernel. The TLS library's generator is slow to start.
pub fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

/// `BLOOMGATE_PORTABLE=1` turns the Linux-only calls off, so that tests cover what other systems run.
#[cfg(target_os = "linux")]
pub fn use_linux_calls() -> bool {
    static ENABLED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("BLOOMGATE_PORTABLE").is_none());
    *ENABLED
}

//! Proxy users: a file of `name:hash` lines, with Argon2id hashes in PHC form.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use aws_lc_rs::hmac;

use crate::os::files::{Readers, lock_beside, read_text, write_atomically};

#[derive(Clone)]
pub struct Users {
    accounts: HashMap<Arc<str>, Arc<Account>>,
    key: hmac::Key,
}

struct Account {
    hash: PasswordHash,
    /// A keyed digest of the password once it has passed, which spares later requests the slow hash.
    proven: OnceLock<hmac::Tag>,
}

impl Users {
    pub fn none() -> Result<Self> {
        Ok(Self { accounts: HashMap::new(), key: hmac::Key::new(hmac::HMAC_SHA256, &crate::os::random::<32>()?) })
    }

    /// A missing file has no users. Passwords that were verified stay so, where their hash is the same.
    pub fn reloaded(&self, path: &Path) -> Result<Self> {
        let mut accounts = HashMap::new();
        for (line, number) in read_text(path)?.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let parsed = line.split_once(':').and_then(|(name, hash)| Some((name, PasswordHash::new(hash).ok()?)));
            let (name, hash) = parsed.filter(|(_, hash)| hash.algorithm.starts_with("argon2")).with_context(|| {
                format!(
                    "{}, line {number}: expected a name and an Argon2 hash, as `bloomgate user add` writes",
                    path.display()
                )
            })?;
            let unchanged = self.accounts.get(name).filter(|account| account.hash == hash).cloned();
            accounts
                .insert(name.into(), unchanged.unwrap_or_else(|| Arc::new(Account { hash, proven: OnceLock::new() })));
        }
        Ok(Self { accounts, key: self.key.clone() })
    }

    /// Adds a user or changes a password; with no password, removes the user. Returns whether the user existed.
    pub fn set(path: &Path, name: &str, password: Option<&str>) -> Result<bool> {
        let is_plain = |c: char| !c.is_control() && !c.is_whitespace() && !matches!(c, ':' | '#');
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "a user's name cannot be empty or hold a space, ':' or '#'"
        );
        ensure!(password != Some(""), "the password is empty");
        let hash = password.map(|password| Argon2::default().hash_password(password.as_bytes())).transpose();
        let added =
            hash.map_err(|error| anyhow!("cannot hash the password: {error}"))?.map(|hash| format!("{name}:{hash}"));
        let _lock = lock_beside(path)?;
        let text = read_text(path)?;
        let (old, kept): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.trim().split(':').next() == Some(name));
        let text: String = kept.into_iter().chain(added.as_deref()).flat_map(|line| [line, "\n"]).collect();
        write_atomically(path, text.as_bytes(), Readers::Owner)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(!old.is_empty())
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_kept = |(name, account)| other.accounts.get(name).is_some_and(|other| Arc::ptr_eq(account, other));
        self.len() == other.len() && self.accounts.iter().all(is_kept)
    }

    pub fn len(&self) -> usize {
        self.accounts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.accounts.contains_key(name)
    }

    /// Quick, but knows only passwords that [`Self::verify`] has passed.
    pub fn recognise(&self, name: &str, password: &[u8]) -> Option<Arc<str>> {
        let (name, account) = self.accounts.get_key_value(name)?;
        hmac::verify(&self.key, password, account.proven.get()?.as_ref()).ok().map(|()| name.clone())
    }

    /// Slow by design, and as slow for a name that does not exist.
    pub fn verify(&self, name: &str, password: &[u8]) -> Option<Arc<str>> {
        let (found, account) = self.accounts.get_key_value(name).or_else(|| self.accounts.iter().next())?;
        Argon2::default().verify_password(password, &account.hash).ok().filter(|()| **found == *name)?;
        account.proven.get_or_init(|| hmac::sign(&self.key, password));
        Some(found.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_needs_the_slow_hash_only_once_until_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("users");
        Users::set(&path, "ann", Some("right")).unwrap();
        let users = Users::none().unwrap().reloaded(&path).unwrap();
        assert_eq!((users.verify("ann", b"wrong"), users.recognise("ann", b"right")), (None, None));
        assert!(users.verify("ann", b"right").is_some());

        Users::set(&path, "bob", Some("other")).unwrap();
        let users = users.reloaded(&path).unwrap();
        assert_eq!((users.recognise("ann", b"right"), users.recognise("ann", b"wrong")), (Some("ann".into()), None));
        Users::set(&path, "ann", Some("new")).unwrap();
        assert_eq!(users.reloaded(&path).unwrap().recognise("ann", b"right"), None);
    }
}

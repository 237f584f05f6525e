//! The policy, for commands that give verdicts without a running proxy.

use std::net::SocketAddr;

use anyhow::Result;

use super::index;
use crate::config::Config;
use crate::policy::{Error, Policy};

pub struct Judge {
    pub policy: Policy,
    own_addresses: Vec<SocketAddr>,
}

impl Judge {
    pub fn load(config: Config, own_addresses: Vec<SocketAddr>) -> Result<Self> {
        let compiled = index::load(&config)?;
        Ok(Self {
            policy: Policy::new(config.into(), compiled, own_addresses.clone(), Default::default()),
            own_addresses,
        })
    }

    /// Rebuilds a damaged index, and asks again.
    #[inline]
    pub fn ask<T>(&mut self, question: impl Fn(&Policy) -> Result<T, Error>) -> Result<T> {
        for _ in 0..self.policy.compiled.index.segments().len() {
            match question(&self.policy) {
                Ok(answer) => return Ok(answer),
                Err(error @ Error::Index(_)) => self.repair(&error)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(question(&self.policy)?)
    }

    #[cold]
    fn repair(&mut self, error: &Error) -> Result<()> {
        tracing::warn!("{error}; rebuilding it");
        let compiled = index::build(&self.policy.config, Some(&self.policy.compiled))?;
        self.policy = Policy::new(self.policy.config.clone(), compiled, self.own_addresses.clone(), Default::default());
        Ok(())
    }
}

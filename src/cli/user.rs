use std::io::{BufRead, IsTerminal, Read, Write, stdin, stdout};

use anyhow::{Result, ensure};

use super::ConfigFile;
use crate::policy::Users;

#[derive(clap::Subcommand)]
pub(super) enum User {
    /// Add a user, or change a password. The password is asked for, or read from standard input
    Add(Account),
    /// Remove a user
    Remove(Account),
}

#[derive(clap::Args)]
pub(super) struct Account {
    #[command(flatten)]
    file: ConfigFile,
    name: String,
}

impl User {
    pub fn run(self) -> Result<()> {
        let (Self::Add(Account { file, name }) | Self::Remove(Account { file, name })) = &self;
        let path = file.load()?.settings.users_file();
        let password = matches!(self, Self::Add(_)).then(read_password).transpose()?;
        let existed = Users::set(&path, name, password.as_deref())?;
        ensure!(existed || password.is_some(), "{} has no user \"{name}\"", path.display());
        let verb = password.map_or("removed", |_| if existed { "changed" } else { "added" });
        Ok(writeln!(stdout(), "{verb} {name} in {}; a running proxy picks that up in two seconds", path.display())?)
    }
}

fn read_password() -> Result<String> {
    if !stdin().is_terminal() {
        return Ok(stdin().lock().take(4096).lines().next().transpose()?.unwrap_or_default());
    }
    let password = rpassword::prompt_password("Password: ")?;
    ensure!(password == rpassword::prompt_password("Again: ")?, "the passwords differ");
    Ok(password)
}

//! Checks a client's password, so that one who guesses holds up nobody else.

use std::sync::Arc;
use std::time::Duration;

use super::transaction::Transaction;
use crate::proxy::error::{Failure, FailureKind};

const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a wrong password, that address waits this long for its next check.
const PENALTY: Duration = Duration::from_millis(200);

/// Sets the transaction's user. `credentials` is what the client offered, and gives a name and a password
/// unless it is malformed.
#[inline]
pub async fn identify(
    transaction: &mut Transaction,
    credentials: Option<impl FnOnce() -> Option<(String, Vec<u8>)>>,
) -> Result<(), Failure> {
    if transaction.client.has_certificate {
        return Ok(());
    }
    let snapshot = transaction.snapshot();
    let Some(credentials) = credentials.filter(|_| !snapshot.users.is_empty()) else {
        return if snapshot.settings().auth.required { Err(Failure::unauthenticated()) } else { Ok(()) };
    };
    let (name, password) = credentials().ok_or_else(Failure::unauthenticated)?;
    let user = match snapshot.users.recognise(&name, &password) {
        Some(user) => user,
        None => {
            transaction.release_snapshot();
            let verified = Box::pin(tokio::time::timeout(QUEUE_TIMEOUT, verify(transaction, name, password))).await;
            verified.map_err(|_| FailureKind::Overloaded.because("too many passwords are waiting to be checked"))??
        }
    };
    transaction.client.user = Some(user);
    Ok(())
}

async fn verify(transaction: &Transaction, name: String, password: Vec<u8>) -> Result<Arc<str>, Failure> {
    let (worker, client) = (transaction.worker, transaction.client.address);
    let own_turn = worker.shared.password_checks.among_own(client).await;
    let users = worker.live.snapshot().users.clone();
    if let Some(user) = users.recognise(&name, &password) {
        return Ok(user);
    }
    let turn = worker.shared.password_checks.among_all(&own_turn).await;
    let (log, runtime) = (&worker.live.observer.messages.passwords, tokio::runtime::Handle::current());
    // The turns last as long as the check and the penalty, even if the client leaves.
    let check = move || {
        let user = users.verify(&name, &password);
        drop(turn);
        if user.is_none() {
            // A name that is nobody's may be a password in the wrong field.
            let account = if users.contains(&name) { format!("user \"{name}\"") } else { "an unknown user".into() };
            log.warn(format_args!("a wrong password for {account} came from {client}"));
            runtime.spawn(async move {
                tokio::time::sleep(PENALTY).await;
                drop(own_turn);
            });
        }
        user
    };
    tokio::task::spawn_blocking(check).await.ok().flatten().ok_or_else(Failure::unauthenticated)
}

//! Requests to bring something into force now. Each is answered only once that has been tried.

use super::source::Source;
use super::{Cause, FeedKey, Hold, Machine, Now, OrderId, SourceKind, earliest};
use crate::lists::Shrinkage;

#[derive(Clone, Debug)]
pub enum Order {
    /// The config, the users and every list. It also confirms a local list that has shrunk.
    Reload,
    OwnRules,
    /// Looks at every file now, and waits for any list whose index has failed a read to be rebuilt.
    Poll,
    Refresh {
        feeds: Vec<FeedKey>,
        shrinkage: Shrinkage,
    },
}

impl Order {
    fn concerns<V>(&self, source: &Source<V>) -> bool {
        match (self, source.spec.kind) {
            (Self::Reload, _) | (Self::OwnRules, SourceKind::OwnRules) => true,
            (Self::Poll, _) => source.watch.latest.is_damaged,
            (Self::Refresh { feeds, .. }, SourceKind::Subscription(feed)) => feeds.contains(&feed),
            _ => false,
        }
    }
}

impl<C, V> Machine<C, V> {
    /// Everything must have been observed since the order was given.
    pub fn order(&mut self, order: Order) -> OrderId {
        let id = self.next_id();
        match &order {
            Order::Reload => self.config_file.asked_by = earliest(self.config_file.asked_by, Some(id)),
            Order::OwnRules => {
                self.sources
                    .values_mut()
                    .filter(|source| order.concerns(source))
                    .for_each(|source| source.ask(id, false));
            }
            // A damaged list is read again unasked, and one that cannot be read must not be tried for each request.
            Order::Poll => {}
            Order::Refresh { feeds, shrinkage } => {
                self.feeds
                    .iter_mut()
                    .filter(|(key, _)| feeds.contains(key))
                    .for_each(|(_, feed)| feed.ask(id, *shrinkage));
            }
        }
        self.orders.push((id, order));
        id
    }

    /// The rest of a reload, once the config has been read.
    pub(super) fn ask_for_everything(&mut self, now: Now, order: OrderId) {
        self.sources.values_mut().filter(|source| !source.lacks_copy()).for_each(|source| source.ask(order, true));
        for key in self.feeds_without_copy() {
            if let Some(feed) = self.feeds.get_mut(&key).filter(|feed| !feed.was_told_to_wait(now)) {
                feed.join(order);
            }
        }
    }

    /// The orders that are done, each with whatever it could not bring into force.
    /// To be called when there is no next action, and answered once any news is in force.
    pub fn finished_orders(&mut self, now: Now) -> Vec<(OrderId, Order, Vec<Hold>)> {
        let (finished, open) =
            std::mem::take(&mut self.orders).into_iter().partition(|(id, order)| self.is_done(now, *id, order));
        self.orders = open;
        let finished: Vec<(OrderId, Order)> = finished;
        finished.into_iter().map(|(id, order)| (id, order.clone(), self.failures(now, &order))).collect()
    }

    fn is_done(&self, now: Now, id: OrderId, order: &Order) -> bool {
        let mut sources =
            self.sources.values().filter(|source| order.concerns(source) && !self.waits_for_config(now, source));
        let owes_download = |key: &FeedKey| self.feeds.get(key).is_some_and(|feed| feed.owes(id));
        match order {
            Order::Reload => {
                let is_on_its_way = |source: &&Source<V>| {
                    self.source_holds(now, source).next().is_some_and(|hold| hold.cause.is_routine())
                };
                !sources.any(|source| source.owes(id))
                    && !self.feeds_without_copy().iter().any(owes_download)
                    && !self.awaited(now).iter().any(is_on_its_way)
            }
            Order::OwnRules => !sources.any(|source| source.owes(id)),
            Order::Poll => !sources.any(|source| source.job.is_some()),
            Order::Refresh { feeds, .. } => !feeds.iter().any(owes_download) && !sources.any(|source| source.owes(id)),
        }
    }

    fn failures(&self, now: Now, order: &Order) -> Vec<Hold> {
        let is_refresh = matches!(order, Order::Refresh { .. });
        let is_failure = |hold: &Hold| match hold.cause {
            Cause::DownloadFailed | Cause::DownloadShrank => is_refresh,
            Cause::NoCopy | Cause::Waiting => true,
            Cause::OpenForWriting => matches!(order, Order::Reload),
            cause => cause.is_refusal(),
        };
        let sources: Vec<_> = self.sources.values().filter(|source| order.concerns(source)).collect();
        let needs_config =
            matches!(order, Order::Reload) || sources.iter().any(|source| !self.in_force.has(source.spec.key));
        let config = self.config_hold(now).filter(|_| needs_config && !matches!(order, Order::OwnRules));
        let holds = sources.iter().flat_map(|source| self.source_holds(now, source));
        // A config that waits for a list already gives that list's cause.
        let holds = holds.filter(|hold| !config.as_ref().is_some_and(|config| config.is_explained_by(hold)));
        config.clone().into_iter().chain(holds).filter(is_failure).collect()
    }
}

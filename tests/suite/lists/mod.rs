mod damage;
mod files;
mod polling;
mod reloads;
mod subscriptions;

mod damage;
mod files;
mod polling;
mod subscriptions;

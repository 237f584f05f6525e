mod api;
mod monitoring;

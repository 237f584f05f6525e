mod allocations;
#[path = "../../../benches/common/browser.rs"]
mod browser;
mod cases;
mod corpus;
mod fuzz;
mod model;

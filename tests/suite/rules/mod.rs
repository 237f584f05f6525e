mod cases;
mod corpus;
mod fuzz;
mod model;

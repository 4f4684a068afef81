mod general;
mod mock;
mod runs;
mod tasks;

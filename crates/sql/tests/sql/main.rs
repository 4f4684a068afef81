//! SQL steps on real databases. Run with `scripts/databases cargo test -p quoron-sql`.

mod support;

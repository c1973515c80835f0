//! Observes what children open, start and are refused.

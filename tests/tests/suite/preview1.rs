//! preview1

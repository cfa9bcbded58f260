//! Checks of errors' messages. The tests of OpenGL and MPI use this file too.

use std::fmt::Debug;

#[track_caller]
pub fn assert_mentions(message: &str, facts: &[&str]) {
    for fact in facts {
        assert!(message.contains(fact), "`{message}` does not mention `{fact}`");
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: offload_array::Result<T>, facts: &[&str]) {
    assert_mentions(&result.unwrap_err().to_string(), facts);
}

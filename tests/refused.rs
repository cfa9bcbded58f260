//! Programs that must not compile. `TRYBUILD=overwrite` records the messages of another compiler.

#[test]
fn wrong_programs_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/refused/*.rs");
}

pub fn check() -> crate::Result {
    Ok(())
}

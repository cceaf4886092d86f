pub fn all() -> crate::Result {
    Ok(())
}
pub fn bench(_: bool) -> crate::Result {
    Ok(())
}

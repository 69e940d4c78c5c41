def assert_names(message, *facts):
    """A message must hold these names, settings and numbers. The words between them may change."""
    missing = [fact for fact in facts if fact not in message]
    assert not missing, f"{missing} not in {message!r}"

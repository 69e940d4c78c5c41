"""The model server behind `userfold serve`. It never imports torch."""

"""Personalisation: a cross-user encoder, its adaptation to a new arm, and the study of both."""

"""The stages of the Japanese front end. Korean shares `written` and `quantities`."""

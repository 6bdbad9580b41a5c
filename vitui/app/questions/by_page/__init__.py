"""One module per page, each with `list_questions(context)`."""

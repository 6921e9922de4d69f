"""Jobs that wait for the app's transaction. Imported once an app has Flask-SQLAlchemy."""

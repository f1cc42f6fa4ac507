# The credentials of the services that manifest.yml names. Keep real ones out of version control.
notes-db:
  uri: postgresql://notes:example-password@db/notes

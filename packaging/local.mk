# What `make install` and `make dist` carry besides the program.
dist_doc_DATA = README.md LICENSE conf/oncegate.ini

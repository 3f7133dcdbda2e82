"""The kinds of fitted model, behind one interface, and the string that holds one."""

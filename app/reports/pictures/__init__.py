"""Results as pictures. Each becomes a `Chart`, which `layout.render` draws as SVG or PNG."""

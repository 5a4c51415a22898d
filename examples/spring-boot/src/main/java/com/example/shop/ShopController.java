package com.example.shop;

import java.util.List;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

@RestController
class ShopController {
    private final Shops shops;
    private final Lookups lookups;

    ShopController(Shops shops, Lookups lookups) {
        this.shops = shops;
        this.lookups = lookups;
    }

    @GetMapping("/shops/{id}")
    ResponseEntity<Shop> shop(@PathVariable long id) {
        return ResponseEntity.of(shops.byId(id));
    }

    @GetMapping("/products/{id}")
    ResponseEntity<Product> product(@PathVariable long id) {
        return ResponseEntity.of(lookups.product(id));
    }

    @GetMapping("/customers/{id}")
    ResponseEntity<Customer> customer(@PathVariable long id) {
        return ResponseEntity.of(lookups.customer(id));
    }

    @GetMapping("/shop-types")
    List<ShopType> shopTypes() {
        return lookups.shopTypes();
    }
}
